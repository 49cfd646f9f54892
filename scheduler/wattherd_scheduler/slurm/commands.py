"""Runs Slurm's client commands, each with a time limit, and turns their failures into exceptions."""

import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence

from wattherd_scheduler.api.nodes import SlurmOptions
from wattherd_scheduler.util.commands import run_command

MAX_CALLS = 20
"""How many `scontrol` calls of one kind a poll may make for jobs. The rest wait for the next poll."""
MAX_JOBS_PER_CALL = 500
_INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
"""The commands get only these variables, since others such as SQUEUE_PARTITION change what they do."""

ScontrolCall = tuple[str, ...]
"""The arguments of one `scontrol` command."""


class SlurmError(Exception):
    """Slurm refused a request, or printed something that cannot be read. The message is for a person."""


class SlurmUnreachable(SlurmError):
    """Slurm gave no answer, so the request may yet take effect."""


class SlurmPermissionError(SlurmError):
    """The host's account may not make this change."""


class SlurmArrayError(SlurmError):
    """Slurm refused a job's array."""


_ERROR_TEXTS = {
    SlurmUnreachable: ("unable to contact slurm controller", "socket timed out", "zero bytes", "connection refused"),
    SlurmPermissionError: ("permission", "invalid user", "not permitted"),
    SlurmArrayError: ("array",),
}
"""Slurm's commands exit with 1 for every error, so only their text tells the errors apart."""


@contextlib.contextmanager
def reading(programs: str) -> Iterator[None]:
    """Turn a failure to parse what these programs printed into a `SlurmError`."""
    try:
        yield
    except (ValueError, KeyError, OverflowError) as error:
        raise SlurmError(f"{programs} printed what wattherd cannot read: {str(error)[:200]}") from None


class SlurmClient:
    """Runs the commands where the site's options say they are. Every method may raise `SlurmError`."""

    def __init__(self, options: SlurmOptions) -> None:
        self.options = options

    def path_of(self, program: str) -> str:
        return str(self.options.bin / program) if self.options.bin else program

    def run(self, program: str, *arguments: str, script: str = "") -> str:
        """Run a command with `script` as its input, and return its output."""
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
        if self.options.conf:
            environment["SLURM_CONF"] = str(self.options.conf)
        path, timeout = self.path_of(program), self.options.timeout_seconds
        try:
            done = run_command([path, *arguments], timeout, stdin=script.encode(), env=environment)
        except subprocess.TimeoutExpired:
            raise SlurmUnreachable(f"{program} gave no answer within {timeout:g} s") from None
        except OSError as error:
            cure = "install Slurm's client commands on the host, or name their folder as bin under [slurm]"
            raise SlurmUnreachable(f"{path} cannot be run ({error.strerror}); {cure}") from None
        if not done.returncode:
            return done.stdout.decode(errors="replace")
        lines = (done.stderr or done.stdout).decode(errors="replace").splitlines()[-3:]
        said = "; ".join(line.removeprefix(f"{program}: error: ") for line in lines)[:500]
        kinds = (kind for kind, texts in _ERROR_TEXTS.items() if any(text in said.lower() for text in texts))
        raise next(kinds, SlurmError)(f"{program} said: {said or f'status {done.returncode}'}")

    def table(self, program: str, flags: Sequence[str], fields: Sequence[str]) -> list[tuple[str, ...]]:
        """Return the rows that `sinfo` or `squeue` prints for these fields."""
        separator = f"|{os.urandom(5).hex()}|"  # random, since a job's name may hold any character
        columns = ",".join(f"{field}:{separator}" for field in fields)
        text = self.run(program, "--noheader", "--all", *flags, "--Format", columns)
        *cells, rest = text.split(separator)
        width = len(fields)
        if len(cells) % width or rest.strip():
            cure = "it needs Slurm 22.05 or later"
            raise SlurmError(f"{program} printed what wattherd cannot read ({text[:100]!r}); {cure}")
        cells[::width] = map(str.strip, cells[::width])
        return [tuple(cells[start : start + width]) for start in range(0, len(cells), width)]

    def config(self) -> dict[str, str]:
        """Return the running slurmctld's settings, with "" for those that are not set."""
        pairs = (line.partition("=") for line in self.run("scontrol", "show", "config").splitlines())
        return {key.strip(): value.strip().replace("(null)", "") for key, found, value in pairs if found}
