"""Runs Slurm's own commands. Each has a time limit."""

import os
import subprocess
from collections.abc import Sequence

from wattherd_scheduler.api.nodes import SlurmOptions

_INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
"""The rest is left out, since variables such as SQUEUE_PARTITION change what the commands do."""
_NO_ANSWER = ("Unable to contact slurm controller", "Socket timed out", "Zero Bytes were", "Connection refused")


class SlurmError(Exception):
    """Slurm said no, or could not be understood. The words are for a person."""


class SlurmUnreachable(SlurmError):
    """Slurm gave no answer, so the request may yet take effect."""


class SlurmClient:
    """Runs Slurm's client commands."""

    def __init__(self, options: SlurmOptions) -> None:
        self.options = options

    def run(self, program: str, *arguments: str, script: str = "") -> str:
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
        environment |= {"SLURM_CONF": str(self.options.conf)} if self.options.conf else {}
        command = [str(self.options.bin / program) if self.options.bin else program, *arguments]
        try:
            done = subprocess.run(
                command,
                input=script.encode(),
                capture_output=True,
                timeout=self.options.timeout_seconds,
                env=environment,
            )
        except subprocess.TimeoutExpired:
            raise SlurmUnreachable(f"{program} gave no answer within {self.options.timeout_seconds:g} s") from None
        except OSError as error:
            cure = "install Slurm's client commands on the host, or name their folder as bin under [slurm]"
            raise SlurmUnreachable(f"{command[0]} cannot be run ({error.strerror}); {cure}") from None
        if done.returncode:
            lines = (
                (done.stderr or done.stdout).decode(errors="replace").replace(f"{program}: error: ", "").splitlines()
            )
            words = "; ".join(lines[-3:])[:500] or f"status {done.returncode}"
            raise (SlurmUnreachable if any(sign in words for sign in _NO_ANSWER) else SlurmError)(
                f"{program} said: {words}"
            )
        return done.stdout.decode(errors="replace")

    def table(self, program: str, flags: Sequence[str], fields: Sequence[str]) -> list[tuple[str, ...]]:
        """Fields are parted by a mark that is new each time, since a job's name may hold any character."""
        mark = f"|{os.urandom(5).hex()}|"
        text = self.run(program, "--noheader", "--all", *flags, "--Format", ",".join(f"{f}:{mark}" for f in fields))
        *cells, rest = text.split(mark)
        if len(cells) % len(fields) or rest.strip():
            raise SlurmError(
                f"{program} printed what wattherd cannot read ({text[:100]!r}); it needs Slurm 22.05 or later"
            )
        cells[:: len(fields)] = map(str.strip, cells[:: len(fields)])
        return list(zip(*[iter(cells)] * len(fields), strict=True))

    def config(self) -> dict[str, str]:
        """The running slurmctld's settings, with "" for those that are not set."""
        pairs = (line.partition("=") for line in self.run("scontrol", "show", "config").splitlines())
        return {key.strip(): value.strip().replace("(null)", "") for key, found, value in pairs if found}
