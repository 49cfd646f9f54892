"""Any command that prints watts."""

import contextlib
import os
import re
import selectors
import signal
import subprocess
import time

from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import MAX_REPLY_BYTES, UNITS, Converter, excerpt, number, parse_json, pick
from wattherd.site import Site, meters

TIMEOUT_SECONDS = 5.0
_WITH_UNIT = re.compile(rf"(\S+?) *({'|'.join(UNITS)})?")


class Command:
    """One string is run by the shell, and a list as it is, in the site file's folder."""

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        words = list(spec.command or ())
        self._arguments = ["/bin/sh", "-c", *words] if len(words) == 1 else words
        self._spec, self._folder = spec, site.path.absolute().parent
        self._converter = Converter(spec)

    @property
    def energy_wh(self) -> float | None:
        return self._converter.energy_wh

    def read(self) -> float:
        output = self._run(self._spec.timeout_seconds or TIMEOUT_SECONDS)
        if self._spec.field:
            return self._converter.watts(pick(parse_json(output), self._spec.field))
        text = output.decode(errors="replace").strip()[:100]
        value, unit = match.groups() if (match := _WITH_UNIT.fullmatch(text)) else (text, None)
        return self._converter.watts(number(value, "the command's output"), unit or "W")

    def close(self) -> None:
        pass

    def _run(self, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                self._arguments, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, cwd=self._folder, process_group=0
            )
        except (OSError, ValueError) as error:
            raise NoReading(f"the command cannot be started ({error}); check command") from None
        with process:
            try:
                output, errors = _drain(process, deadline)
                status = process.wait(max(deadline - time.monotonic(), 0.05))
            except (TimeoutError, subprocess.TimeoutExpired):
                raise NoReading(
                    f"the command took more than {timeout:g} s; mend it, or raise timeout_seconds"
                ) from None
            finally:
                if process.returncode is None:  # not reaped, so the group's id is still its own
                    with contextlib.suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)
        if status:
            last = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise NoReading(f"the command ended with status {status}" + (f": {excerpt(last)}" if last else ""))
        return output


def _drain(process: subprocess.Popen[bytes], deadline: float) -> list[bytes]:
    """All that it writes to its two pipes."""
    outputs = {pipe.fileno(): b"" for pipe in (process.stdout, process.stderr) if pipe}
    with selectors.DefaultSelector() as selector:
        for descriptor in outputs:
            selector.register(descriptor, selectors.EVENT_READ)
        while selector.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            for key, _ in selector.select(left):
                if not (data := os.read(key.fd, 65536)):
                    selector.unregister(key.fd)
                outputs[key.fd] += data
                if len(outputs[key.fd]) > MAX_REPLY_BYTES:
                    raise NoReading(
                        f"the command printed more than {MAX_REPLY_BYTES // 10**6} MB; have it print one number"
                    )
    return list(outputs.values())
