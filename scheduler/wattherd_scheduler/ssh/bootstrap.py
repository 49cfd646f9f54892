"""The script that runs first on a node, sent as text. It puts the zipapp in place and executes it.

It parses on any Python 3, so that one that is too old can say so.
"""

import glob
import hashlib
import json
import os
import sys

MARK = "wattherd-bootstrap:"
KEPT_VERSIONS = 5


def main() -> None:
    """Tell the host "send" if the zipapp is needed, and then "go" or why the node cannot."""
    if sys.version_info < (3, 8):  # noqa: UP036
        refuse(
            "has Python " + sys.version.split()[0] + ", and 3.8 is the least; set python in [[nodes]] to a newer one"
        )
    if os.path.exists("/run/nologin") and os.path.isdir("/run/systemd/system"):
        refuse("is booting or shutting down")
    stream = open(0, "rb", 0, closefd=False)  # noqa: SIM115 - unbuffered, since what follows is the agent's
    order = json.loads(stream.readline().decode())
    folder = os.path.abspath(os.path.expanduser(order["folder"]))
    zipapp = os.path.join(folder, "agent-" + order["hash"][:16] + ".pyz")
    try:
        prepare(folder)
        if not holds(zipapp, order["hash"]):
            say("send")
            store(zipapp, receive(order["size"]))
        make_current(zipapp)
    except OSError as error:
        refuse("cannot keep the agent in " + folder + " (" + str(error) + "); mend that, or set agent_folder")
    words = [word.replace("@ZIPAPP", zipapp).replace("@FOLDER", folder) for word in order["arguments"]]
    if os.path.lexists(order["service"]):
        words += order["arguments_with_service"]
    say("go")
    os.chdir("/")
    os.execv(sys.executable, [sys.executable, *words])


def say(text: str) -> None:
    os.write(1, ("\n" + MARK + text + "\n").encode())


def refuse(text: str) -> None:
    say(text)
    sys.exit(1)


def prepare(folder: str) -> None:
    os.umask(0o022)
    os.makedirs(folder, exist_ok=True)
    found = os.stat(folder)
    if found.st_uid != os.geteuid() or found.st_mode & 0o022:
        raise OSError("other accounts can write to it")


def holds(path: str, digest: str) -> bool:
    if not os.path.exists(path):
        return False
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest() == digest


def receive(size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit(1)
    return data


def store(path: str, data: bytes) -> None:
    draft = path + "." + os.urandom(8).hex()
    with open(draft, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)


def make_current(zipapp: str) -> None:
    """Point agent.pyz at it. A few older ones stay, since an agent may still run from one."""
    folder, name = os.path.split(zipapp)
    link = os.path.join(folder, "agent.pyz")
    if os.path.islink(link) and os.readlink(link) == name:
        return
    draft = link + "." + os.urandom(8).hex()
    os.symlink(name, draft)
    os.replace(draft, link)
    os.utime(zipapp)
    for old in sorted(glob.glob(os.path.join(folder, "agent-*.pyz")), key=os.path.getmtime)[:-KEPT_VERSIONS]:
        os.remove(old)


if __name__ == "__main__":
    main()
