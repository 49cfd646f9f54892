"""What a person can say about an export, where the file leaves a doubt."""

from dataclasses import dataclass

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
    """Each field is the flag of the same name. None leaves it to the file. A value not in `CHOICES` is a UserError."""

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
                raise UserError("encoding must be the name of one, such as utf-8, cp1252 or cp1250") from None
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise UserError(f"{name} must be one of {', '.join(choices)}")
