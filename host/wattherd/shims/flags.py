"""What the look-alikes' command lines share."""

import argparse
import getpass
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from wattherd import __version__
from wattherd.errors import UserError

SLURM_VERSION = "24.11.0"
"""The release whose formats the look-alikes follow. Some tools choose their flags by it."""
VERSION_TEXT = f"slurm {SLURM_VERSION}"
_MAX_IDS = 10_000


class Parser(argparse.ArgumentParser):
    """Takes abbreviated flags as Slurm does, and refuses by name any flag that it lacks."""

    def __init__(self, name: str, does: str) -> None:
        description = f"{does} This is the look-alike of wattherd {__version__}, and takes only these flags."
        super().__init__(name, description=description, add_help=False)
        self.add_argument("--help", "--usage", action="help", help="print this")
        self.add_argument("-V", "--version", action="version", version=VERSION_TEXT)
        self.add_argument("-M", "--clusters", help="has no effect, since there is one cluster")

    def switch(self, *names: str, **options: Any) -> None:
        self.add_argument(*names, action="store_true", **options)

    def words(self, *names: str, **options: Any) -> None:
        """Add a flag that takes a list with commas, and may be repeated."""
        self.add_argument(*names, action="extend", type=split, default=[], **options)

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        flags, rest = self.parse_known_args(arguments)
        if unknown := [word for word in rest if word.startswith("-")]:
            self.error(f"wattherd's {self.prog} has no option {unknown[0].partition('=')[0][:80]}")
        if rest and not hasattr(flags, "operands"):
            self.error(f"{rest[0][:80]!r} is not an option")
        if rest:
            flags.operands += rest
        return flags

    def _get_option_tuples(self, option_string: str) -> list[Any]:
        """Let `--job` stand for `--jobs` although a synonym begins so too, as getopt does."""
        return list({found[0]: found for found in super()._get_option_tuples(option_string)}.values())

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see {self.prog} --help")


def split(text: str) -> list[str]:
    """Split at the commas that are not in brackets."""
    return [word for word in re.split(r",(?![^\[]*\])", text.strip()) if word]


def parsed(flag: str, text: str, parse: Callable[[str], Any]) -> Any:
    """Return what one of the parsers in `wattherd.jobs.values` makes of a flag's text."""
    try:
        return parse(text)
    except ValueError as error:
        raise UserError(f"{flag}: {text[:80]!r} {error}") from None


def job_ids(words: Sequence[str]) -> list[str]:
    """Return the ids in words such as `12`, `12_3`, `12_[1-3,7]` and `12.batch`. A step stands for its job."""
    ids: list[str] = []
    for word in (word for text in words for word in split(text)):
        found = re.fullmatch(r"0*([0-9]{1,18})(?:_(?:0*([0-9]{1,18})|\[([0-9,-]+)(?:%[0-9]+)?\]|\*))?(?:\.\w+)?", word)
        if not found:
            raise UserError(f"Invalid job id: {word[:80]}")
        for part in (found[2] or found[3] or "").split(","):
            first, _, last = part.partition("-")
            if first and len(ids) + int(last or first) - int(first) >= _MAX_IDS:
                raise UserError(f"more than {_MAX_IDS:,} tasks are named; name their whole job")
            ids += [f"{found[1]}_{n}" for n in range(int(first), int(last or first) + 1)] if first else [found[1]]
    return ids


def whose(users: Sequence[str], me: bool = False) -> dict[str, object]:
    """Return the filter for these users. Tools name the Unix account, which stands for the token's owner too."""
    return {"owners": users, "mine": me or bool(users and getpass.getuser() in users)}
