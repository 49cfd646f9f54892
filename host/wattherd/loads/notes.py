"""What one reading of one file is told, and what it has to say."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo

from wattherd.common.formatting import one_line
from wattherd.errors import UserError
from wattherd.loads.options import LoadOptions


@dataclass
class Notes:
    name: str
    """The file, as messages call it."""
    zone: tzinfo | None = None
    options: LoadOptions = field(default_factory=LoadOptions)
    understood: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def say(self, phrase: str) -> None:
        if phrase not in self.understood:
            self.understood.append(phrase)

    def warn(self, sentence: str) -> None:
        if sentence not in self.warnings:
            self.warnings.append(sentence)

    def refusal(self, text: str, row: int | None = None) -> UserError:
        return UserError(f"{self.name}: {f'row {row}: ' if row else ''}{text}")

    def when(self, time: float) -> str:
        return datetime.fromtimestamp(time, self.zone or UTC).strftime("%Y-%m-%d %H:%M")


def quoted(text: str) -> str:
    """A little of the file's own text, safe to print."""
    plain = one_line(text[:70]).strip()
    return f'"{plain}{"…" if len(text) > 70 else ""}"'
