"""Any command that prints watts."""

import re
import subprocess

from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import MAX_REPLY_BYTES, UNITS, Converter, excerpt, number, parse_json, pick
from wattherd.site import Site, meters
from wattherd_scheduler.util.commands import OutputTooLargeError, run_command

TIMEOUT_SECONDS = 5.0
_WITH_UNIT = re.compile(rf"(\S+?) *({'|'.join(UNITS)})?")


class CommandMeter(Converter):
    """Runs a command in the site file's folder: one string by the shell, and a list as it is."""

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        super().__init__(spec)
        words = list(spec.command or ())
        self._arguments = ["/bin/sh", "-c", *words] if len(words) == 1 else words
        self._folder = site.path.absolute().parent

    def read(self) -> float:
        output = self._run(self.spec.timeout_seconds or TIMEOUT_SECONDS)
        if self.spec.field:
            return self.to_watts(pick(parse_json(output), self.spec.field))
        text = output.decode(errors="replace").strip()[:100]
        value, unit = match.groups() if (match := _WITH_UNIT.fullmatch(text)) else (text, None)
        return self.to_watts(number(value, "the command's output"), unit or "W")

    def _run(self, timeout: float) -> bytes:
        try:
            done = run_command(self._arguments, timeout, cwd=self._folder, max_output_bytes=MAX_REPLY_BYTES)
        except subprocess.TimeoutExpired:
            raise NoReading(f"the command took more than {timeout:g} s; mend it, or raise timeout_seconds") from None
        except OutputTooLargeError:
            limit = f"{MAX_REPLY_BYTES // 10**6} MB"
            raise NoReading(f"the command printed more than {limit}; have it print one number") from None
        except (OSError, ValueError) as error:
            raise NoReading(f"the command cannot be started ({error}); check command") from None
        if done.returncode:
            last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise NoReading(f"the command ended with status {done.returncode}" + (f": {excerpt(last)}" if last else ""))
        return done.stdout
