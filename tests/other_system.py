"""Shows wattherd's own modules the standard library of Windows or macOS: python -m tests.other_system SYSTEM FOLDER.

Libraries see the real one, since each has its own ways for other systems. It prints what failed, as JSON.
"""

import builtins
import contextlib
import importlib
import io
import json
import os
import pkgutil
import sys
import traceback
from types import ModuleType

LINUX = {
    "os": "pidfd_open sched_getaffinity sched_setaffinity sched_setscheduler SCHED_IDLE setns unshare pipe2 O_PATH"
    " O_TMPFILE memfd_create getxattr setxattr fdatasync getresuid setresuid",
    "signal": "sigtimedwait sigwaitinfo pidfd_send_signal SIGPWR SIGRTMIN",
    "socket": "SO_BINDTODEVICE SO_PEERCRED AF_PACKET AF_NETLINK TCP_KEEPIDLE TCP_USER_TIMEOUT",
    "select": "epoll",
    "time": "CLOCK_BOOTTIME",
    "resource": "prlimit RLIMIT_LOCKS RLIMIT_NICE",
}
UNIX = {
    "os": "chown fchmod fchown fork getegid geteuid getgid getuid getpgid getsid killpg setsid sysconf uname"
    " nice mkfifo getloadavg openpty statvfs O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_CLOEXEC O_NOCTTY WNOHANG",
    "signal": "SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGTSTP SIGUSR1 SIGUSR2 SIGWINCH alarm"
    " pthread_sigmask setitimer",
    "socket": "AF_UNIX SO_REUSEPORT MSG_DONTWAIT",
    "select": "poll POLLIN",
    "time": "tzset clock_gettime",
}
UNIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty"}
LINUX_PACKAGES = ("wattherd.server", "wattherd.web", "wattherd.demo", "wattherd.slurm", "wattherd.__main__")
LINUX_PACKAGES += ("wattherd.cli.throttle", "wattherd.cli.cap", "wattherd.cap", "wattherd.setup.release")
COMMANDS = [
    ["init"],
    ["check", "--file-only"],
    ["load", "load.csv"],
    ["learn", "load.csv"],
    ["status"],
    ["submit", "--", "true"],
    ["jobs"],
    ["logs", "1"],
    ["wait", "1"],
    ["cancel", "1"],
    ["board", "flash", "rack1"],
    ["board", "check", "rack1"],
    ["node", "take"],
    ["user", "list"],
    ["shims", "bin"],
    ["serve"],
    ["throttle", "--duty", "0.5", "--", "true"],
]


class Lacking(ModuleType):
    def __init__(self, real, lacks, **others):
        vars(self).update(others, _real=real, _lacks=lacks)

    def __getattr__(self, name):
        if name in self._lacks:
            raise AttributeError(f"module {self._real.__name__!r} has no attribute {name!r}")
        return getattr(self._real, name)


def pretend(system):
    tables, real_import = [LINUX, UNIX] if system == "win32" else [LINUX], builtins.__import__

    def import_(name, globals=None, locals=None, fromlist=(), level=0):
        module = real_import(name, globals, locals, fromlist, level)
        if not (globals or {}).get("__name__", "").startswith("wattherd") or level:
            return module
        if system == "win32" and name in UNIX_MODULES:
            raise ModuleNotFoundError(f"No module named {name!r}")
        if lacks := " ".join(table.get(name, "") for table in tables).split():
            return Lacking(module, lacks)
        return Lacking(sys, (), platform=system) if name == "sys" else module

    builtins.__import__ = import_


def run(arguments):
    """Return what the command said as it ended, or its traceback."""
    from wattherd.cli import main

    sys.argv, said = ["wattherd", *arguments], io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said), contextlib.suppress(SystemExit):
        try:
            main()
        except Exception:
            traceback.print_exc()
    return said.getvalue()


def try_all():
    import wattherd
    from wattherd import cli

    results = {}
    for module in pkgutil.walk_packages(wattherd.__path__, "wattherd.", onerror=lambda _: None):
        try:
            if not module.name.startswith(LINUX_PACKAGES):
                importlib.import_module(module.name)
        except Exception:
            results[module.name] = traceback.format_exc()
    with open("load.csv", "w") as load:
        load.write("time,watts\n" + "".join(f"2026-03-02 {hour:02}:00,{500 + hour}\n" for hour in range(24)))
    return results | {" ".join(each): run(each) for each in [*([name, "--help"] for name in cli.COMMANDS), *COMMANDS]}


if __name__ == "__main__":
    pretend(sys.argv[1])
    os.chdir(sys.argv[2])
    os.environ["WATTHERD_URL"] = "http://127.0.0.1:9"
    print(json.dumps(try_all()))
