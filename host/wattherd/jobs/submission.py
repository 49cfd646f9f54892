"""From the options of `wattherd submit` to a request to the host."""

import base64
import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from wattherd.client.jobs import JobClient, absolute_folder, current_environment, is_text
from wattherd.errors import UserError
from wattherd.jobs import files, scripts
from wattherd.jobs.size import JobSize
from wattherd.jobs.values import Array, WarningSignal
from wattherd_scheduler.util import rlimits
from wattherd_scheduler.util.batch_names import DEPENDENCY_OPTIONS

INTERPRETER = re.compile(r"python[0-9.]*|(ba|z)?sh|perl|ruby|julia|Rscript|node|octave")
_PATTERN = re.compile(r"%[0-9]*[A-Za-z]")
_KEPT_FROM_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_TIME_FORMAT")
"""Every other SLURM_* variable describes the job that submits, and so is not passed on to a batch job."""


class Submission(NamedTuple):
    """The flags that need work before they are sent. Every other flag is an option of `JobRequest`, by its name."""

    command: tuple[str, ...]
    wrap: str | None
    name: str
    array: Array | None
    lines: str | None
    each: tuple[str, ...]
    units: int | None
    at_once: int | None
    after: tuple[list[tuple[str, str]], ...]
    checkpoint: bool
    send_files: tuple[str, ...]
    fetch: tuple[str, ...]
    folder: str | None
    export: tuple[str, ...]
    warning: WarningSignal | None
    nice: int | None
    size: JobSize
    script: bytes
    """The copy of a batch script."""
    options: Mapping[str, object]
    """The other flags that have a value. They are sent as they are."""

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> "Submission":
        flags = {"script": b"", **flags, "size": JobSize.from_flags(flags)}
        known = (*cls._fields, *JobSize._fields)
        options = {name: value for name, value in flags.items() if name not in known and value is not None}
        submission = cls(**{name: flags[name] for name in cls._fields if name != "options"}, options=options)
        submission._check()
        return submission

    def _check(self) -> None:
        ways = [f"--{way}" for way in ("array", "lines", "each", "units") if getattr(self, way)]
        if len(ways) > 1:
            raise UserError(f"{' and '.join(ways)} each make the job's tasks; choose one")
        if self.command and self.wrap:
            raise UserError("give either a command or --wrap, not both")
        if not (self.command or self.wrap or self.lines):
            raise UserError("there is nothing to run; put the command last: wattherd submit -- COMMAND")
        if len(self.command) == 1 and " " in self.command[0] and not (self.script or os.path.exists(self.command[0])):
            raise UserError(f"{self.command[0][:80]!r} is a shell line, not a program; submit it with --wrap")
        if self.folder and self._has_own_folder:
            raise UserError("with --send or --fetch a job runs in a folder of its own on the node; leave out --chdir")

    def send(self, client: JobClient) -> str:
        """Submit the job, and return its id. Everything is checked before anything is uploaded."""
        body = self._body()
        each, shared = files.matching(self.each), files.matching(self.send_files)
        names = (
            files.names_on_node(each + shared)
            if self._has_own_folder
            else {path: self._from_folder(path) for path in each}
        )
        for text in (*body.values(), *body["command"], *self.fetch, *names.values()):
            if isinstance(text, str) and not is_text(text):
                raise UserError(f"{text!a} is not text in UTF-8; rename it")
        body["items"] = self._numbered_items(body["command"])
        client.ping()
        for number, path in enumerate(each, 1):
            item = {"number": number, "text": names[path], "size": max(1, path.stat().st_size)}
            body["items"].append(
                {**item, "input": _upload(client, path, names[path]) if self._has_own_folder else None}
            )
        body["inputs"] = [_upload(client, path, names[path]) for path in shared]
        return client.submit_command(body)

    @property
    def _has_own_folder(self) -> bool:
        """Say whether the job runs in an empty folder on the node, so that its files must be sent."""
        return bool(self.send_files or self.fetch)

    def _from_folder(self, path: Path) -> str:
        name = os.path.abspath(path) if self.folder else str(path)
        return f"./{name}" if name.startswith("-") else name

    def _body(self) -> dict[str, Any]:
        after = [pair for pairs in self.after for pair in pairs]
        is_batch = bool(self.script or self.size.ntasks or "terminal" in self.options)
        is_batch = is_batch or scripts.expects_slurm(self._command())
        streams = [str(self.options[key]) for key in ("stdout", "stderr") if key in self.options]
        own_files = [_PATTERN.sub("*", path) for path in streams if self._has_own_folder and not os.path.isabs(path)]
        return {
            **self.options,
            **self.size.options(),
            **rlimits.inherited(),
            **(self.warning._asdict() if self.warning else {}),
            **({"priority": -self.nice} if self.nice else {}),
            "batch": is_batch,
            "script": base64.b64encode(self.script).decode(),
            "command": self._command(),
            "name": self.name or self._name(),
            "folder": None if self._has_own_folder else absolute_folder(self.folder or ""),
            "environment": self._batch_environment() if is_batch else self._environment(),
            "units": self.units or 0,
            "at_once": self.at_once or (self.array.at_once if self.array else 0),
            **{option: [id for kind, id in after if kind == name] for name, option in DEPENDENCY_OPTIONS.items()},
            "singleton": ("singleton", "") in after,
            "checkpoint": self.checkpoint or "checkpoint_seconds" in self.options,
            "outputs": (*self.fetch, *own_files),
        }

    def _name(self) -> str:
        """Return a name for lists, in which `python3 fit.py` is fit.py."""
        if not self.command:
            return (self.wrap or Path(self.lines or "").name)[:40]
        runs_script = len(self.command) > 1 and INTERPRETER.fullmatch(Path(self.command[0]).name)
        return Path(self.command[1] if runs_script and os.path.isfile(self.command[1]) else self.command[0]).name[:100]

    def _command(self) -> tuple[str, ...]:
        if self.command:
            return self.command
        if not self.wrap:
            return ("sh", "-c", "{}")
        if not (self.array or self.lines or self.each):
            return ("sh", "-c", self.wrap)
        return ("sh", "-c", with_item(self.wrap), "sh", "{}")

    def _numbered_items(self, command: tuple[str, ...]) -> list[dict[str, Any]]:
        if self.lines:
            return [{"number": number, "text": line} for number, line in files.task_lines(self.lines)]
        numbers = self.array.numbers if self.array else []
        if any("{}" in word for word in command):
            return [{"number": number, "text": str(number)} for number in numbers]
        return [{"number": number} for number in numbers]

    def _batch_environment(self) -> dict[str, str]:
        """Return the environment with the variables that sbatch itself sets. The node adds the others."""
        kept = {
            name: value
            for name, value in self._environment().items()
            if not name.startswith(("SLURM_", "SLURMD_")) or name in _KEPT_FROM_SLURM
        }
        origin = {"SLURM_SUBMIT_DIR": absolute_folder(""), "SLURM_SUBMIT_HOST": socket.gethostname()}
        return kept | origin | self.size.variables()

    def _environment(self) -> dict[str, str]:
        words = [word for text in self.export for word in re.split(r",(?=[A-Za-z_]\w*(?:=|,|$))", text)]
        found = {} if {"NONE", "NIL"} & set(words) else current_environment()
        for word in words:
            name, equals, value = word.partition("=")
            if word in ("ALL", "NONE", "NIL"):
                continue
            if not name or not is_text(word) or not (equals or name in os.environ):
                raise UserError(f"--export {word[:80]!a} names no variable that is set; write NAME=VALUE")
            found[name] = value if equals else os.environ[name]
        return found


def with_item(line: str) -> str:
    """Put the task's item for each {} of a shell line, as one word that the shell never reads as code."""
    item = {"": '"$WATTHERD_ITEM"', '"': "${WATTHERD_ITEM}", "'": "'\"$WATTHERD_ITEM\"'"}
    quote, pieces = "", list[str]()
    for piece in re.findall(r"""\{\}|\\[\\"]|\\(?=')|.""", line, re.DOTALL):
        escaped = pieces[-1:] == ["\\"] and quote != "'"
        if piece in ("'", '"') and quote in ("", piece) and not escaped:
            quote = "" if quote else piece
        pieces.append(item[quote] if piece == "{}" else piece)
    return "".join(pieces)


def _upload(client: JobClient, path: Path, name: str) -> dict[str, Any]:
    content = files.read(os.path.abspath(path), files.MAX_INPUT_BYTES, "split it, or use a shared folder")
    return {"name": name, "key": client.upload(content), "executable": os.access(path, os.X_OK)}
