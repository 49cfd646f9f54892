"""Shows `wattherd cap` in a terminal, or as lines in a log."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from wattherd.cap.follow import CapState
from wattherd.common.formatting import power


def _watts(value: float | None) -> str:
    return "–" if value is None else power(value)


def headline(state: CapState) -> str:
    because = f": {state.reason}" if state.reason else ""
    return f"Drawing {power(state.watts)} of a budget of {power(state.budget_watts)}{because}."


def warnings(state: CapState) -> list[str]:
    texts = [*state.notes, *(f"{each.name} {each.fault}" for each in state.devices if each.fault)]
    return [f"{text[0].upper()}{text[1:]}." for text in texts]


def log_line(state: CapState) -> str:
    devices = ", ".join(f"{each.name} {_watts(each.watts)} of {_watts(each.limit_watts)}" for each in state.devices)
    return " ".join([headline(state), f"{devices}.", *warnings(state)])


def screen(state: CapState) -> RenderableType:
    table = Table("Device", "Model", box=None, pad_edge=False)
    table.add_column("Draw", justify="right")
    table.add_column("Limit", justify="right")
    for each in state.devices:
        table.add_row(each.name, Text(each.model), _watts(each.watts), _watts(each.limit_watts))
    alerts = (Text(text, "yellow") for text in warnings(state))
    return Group(Text(headline(state), "bold"), table, *alerts, Text("Ctrl-C puts every limit back.", "dim"))
