"""A terminal window with a command in it, as a person has one."""

import contextlib
import fcntl
import os
import re
import select
import struct
import subprocess
import termios

from tests.helpers import until


class Window:
    def __init__(self, command, size=(30, 100), **options):
        self.master, self.slave = os.openpty()
        self.resize(*size)
        self.modes, self.shown, self._seen = termios.tcgetattr(self.slave), "", 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = subprocess.Popen(["setsid", "--ctty", *map(str, command)], **streams, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()
        print(self.shown[-3000:])
        os.close(self.master)
        os.close(self.slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, pattern):
        """Wait for the pattern in what follows the last match, and return the match."""
        found = until(lambda: re.compile(pattern).search(self._read(), self._seen), f"the window to show {pattern}")
        self._seen = found.end()
        return found

    def status(self):
        until(lambda: (self._read(), self.process.poll())[1] is not None, "the command to end")
        self._read()
        return self.process.returncode

    def _read(self):
        while select.select([self.master], [], [], 0.01)[0]:
            self.shown += os.read(self.master, 1 << 16).decode(errors="replace")
        return self.shown
