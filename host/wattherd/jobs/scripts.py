"""Scripts that are submitted as jobs, and the `#SBATCH` lines in them."""

import codecs
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wattherd.errors import UserError
from wattherd_scheduler.api.jobs import MAX_SCRIPT_BYTES

_SLURM_VARIABLE = re.compile(rb"SLURMD?_[A-Z]")
_SRUN = re.compile(rb"^[^#\n]*\bsrun\s", re.MULTILINE)


class Script(NamedTuple):
    """A text file given as the command."""

    command: tuple[str, ...]
    """The words that run it, whether or not it is executable."""
    directives: list[tuple[str, list[str]]]
    """The place and the words of each `#SBATCH` or `#WATTHERD` line above the first command."""
    copy: bytes = b""
    """The text of a batch script. Any other script is a program, which is read where it lies when the job starts."""


def script(name: str) -> Script | None:
    """Read a script. Return None if the command is a program on the PATH, or no file at all."""
    if not os.path.isfile(name) or ("/" not in name and shutil.which(name)) or (text := _head(name)) is None:
        return None
    path = name if "/" in name else f"./{name}"
    _refuse_windows_format(name, text)
    if not text.startswith(b"#!"):
        if os.access(name, os.X_OK):
            return Script((path,), [])
        cure = "give it a first line such as #!/bin/sh, or put its program before it"
        raise UserError(f"{name} is not executable; {cure}")
    if next(_directives(name, text), None) or (re.match(rb"#!.*sh\b", text) and _is_for_slurm(text)):
        return batch_script(name, text)._replace(command=(path,))
    interpreter = () if os.access(name, os.X_OK) else os.fsdecode(text.partition(b"\n")[0][2:]).strip().split(None, 1)
    return Script((*interpreter, path), [])


def batch_script(name: str, text: bytes) -> Script:
    """Return a script that is to run as sbatch would run it."""
    _refuse_windows_format(name, text)
    if not text.startswith(b"#!"):
        raise UserError(f"{name} does not look like a batch script; give it a first line such as #!/bin/sh")
    if len(text) > MAX_SCRIPT_BYTES:
        raise UserError(f"{name} is larger than {MAX_SCRIPT_BYTES >> 20} MB, the limit; put its data in another file")
    return Script((name,), list(_directives(name, text)), text)


def refuse_other_schedulers(name: str, script: Script) -> None:
    """Refuse a script whose only options are for PBS or LSF. Slurm's sbatch would translate them."""
    head = re.match(rb"(?:[ \t]*(?:#.*)?\n)*", script.copy)
    if head and not script.directives and (found := re.search(rb"^#(PBS|BSUB)\s", head[0], re.MULTILINE)):
        line = head[0].count(b"\n", 0, found.start()) + 1
        raise UserError(f"{name}, line {line}: wattherd reads no #{found[1].decode()} lines; write them as #SBATCH")


def expects_slurm(command: Sequence[str]) -> bool:
    """Say whether a command, or the script in `bash job.sh`, was written to run under Slurm."""
    texts = [*map(os.fsencode, command), *(_head(word) or b"" for word in command[:3] if os.path.isfile(word))]
    return any(map(_is_for_slurm, texts))


def _is_for_slurm(text: bytes) -> bool:
    return b"\0" not in text and bool(_SLURM_VARIABLE.search(text) or (b"srun" in text and _SRUN.search(text)))


def _head(name: str) -> bytes | None:
    try:
        with open(name, "rb") as file:
            return file.read(MAX_SCRIPT_BYTES + 1)
    except OSError:
        return None


def _refuse_windows_format(name: str, text: bytes) -> None:
    if text.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE)) or re.match(rb"#!.*\r\n", text):
        raise UserError(f"{name} was saved in a Windows format, which Linux cannot run; convert it with dos2unix")
    if re.match(rb"#!.*\r", text):
        raise UserError(f"{name} has the line ends of an old Mac, which Linux cannot run; convert it with mac2unix")


def _directives(name: str, text: bytes) -> Iterator[tuple[str, list[str]]]:
    for number, line in enumerate(text.decode(errors="replace").split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            return
        if found := re.match(r"#(?:SBATCH|WATTHERD)(?=[\s-])\s?(.*)", line):
            try:
                yield f"{name}, line {number}", shlex.split(found[1], comments=True)
            except ValueError:
                raise UserError(f"{name}, line {number}: a quote has no partner; close it") from None
