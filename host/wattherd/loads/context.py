"""The user's options for reading an export, and the notes and warnings that reading it produces."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo

from wattherd.common.formatting import one_line
from wattherd.errors import UserError

CHOICES = {
    "unit": ("W", "kW", "MW", "Wh", "kWh", "MWh"),
    "values": ("interval", "counter"),
    "stamps": ("start", "end"),
    "dates": ("dmy", "mdy", "ymd"),
    "decimal": ("point", "comma"),
    "drawn": ("positive", "negative"),
}


@dataclass(frozen=True)
class LoadOptions:
    """The user's answers where an export is ambiguous. Each field is the flag of that name; None means detect it."""

    unit: str | None = None
    values: str | None = None
    stamps: str | None = None
    dates: str | None = None
    decimal: str | None = None
    drawn: str | None = None
    columns: tuple[str, ...] = ()
    """The columns or series to add up, by name or by number."""
    sheet: str | None = None
    scale: float | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and not 0 < self.scale <= 1e9:
            raise UserError("scale must be a number above 0, such as 40")
        if self.encoding is not None:
            try:
                b"\xff".decode(self.encoding, "replace")
            except (LookupError, ValueError):
                cure = "name one such as utf-8, cp1252 or cp1250"
                raise UserError(f"the encoding {quoted(self.encoding)} is not known; {cure}") from None
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise UserError(f"{name} must be one of {', '.join(choices)}")


def as_flag(name: str, value: str = "") -> str:
    return f"--{name} {value}".strip()


@dataclass
class ParseContext:
    """What every stage of reading one file shares: the options, and what to tell the user afterwards."""

    name: str
    """The file's name in messages."""
    zone: tzinfo | None = None
    options: LoadOptions = field(default_factory=LoadOptions)
    option: Callable[..., str] = as_flag
    """Spells an option, with or without a value, as the user would give it."""
    understood: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    guessed_code_page: str | None = None
    """The encoding that was detected, if it is not Unicode and so may be wrong."""
    stated_kwh: list[tuple[str, list[float]]] = field(default_factory=list)
    """The lines of the file's title that state a total, each with the kWh that it can mean."""

    def note(self, phrase: str) -> None:
        if phrase not in self.understood:
            self.understood.append(phrase)

    def warn(self, sentence: str) -> None:
        if sentence not in self.warnings:
            self.warnings.append(sentence)

    def child(self) -> "ParseContext":
        """Return an empty context for a sheet or a series that may yet be left out."""
        return ParseContext(self.name, self.zone, self.options, self.option, guessed_code_page=self.guessed_code_page)

    def merge(self, child: "ParseContext") -> None:
        """Take over the notes and warnings of a child whose sheet or series is used."""
        self.understood = list(dict.fromkeys(self.understood + child.understood))
        self.warnings = list(dict.fromkeys(self.warnings + child.warnings))

    def error(self, text: str, row: int | None = None) -> UserError:
        """Return an error that names the file. A code page that was guessed may be the cause of any."""
        if self.guessed_code_page:
            option = self.option("encoding")
            text += f", and if the file is not in {self.guessed_code_page}, save it as UTF-8 or give {option}"
        return UserError(f"{self.name}: {f'row {row}: ' if row else ''}{text}")

    def format_time(self, time: float) -> str:
        return datetime.fromtimestamp(time, self.zone or UTC).strftime("%Y-%m-%d %H:%M")


def quoted(text: str) -> str:
    """Return the start of a text from the file, in quotes and safe to print."""
    printable = one_line(text[:70]).strip()
    return f'"{printable}{"…" if len(text) > 70 else ""}"'
