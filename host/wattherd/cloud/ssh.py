"""The host's SSH access to an instance: its keys, the script that sets it up, and the monitor that renews its lease."""

import contextlib
import hashlib
import json
import os
import shlex
import shutil
import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from wattherd.cloud.state import Instance
from wattherd.site.pools import Pool
from wattherd_scheduler.api.nodes import NodeSpec
from wattherd_scheduler.ssh import Login, SshNode
from wattherd_scheduler.ssh.session import SshSession, printable
from wattherd_scheduler.system import spot
from wattherd_scheduler.system.policy import NodePolicy
from wattherd_scheduler.system.power import machine_marks
from wattherd_scheduler.util.files import write_atomically

FOLDER = "/var/lib/wattherd-cloud"
LEASE = f"{FOLDER}/lease"
AGENT_FOLDER = "/var/lib/wattherd-agent"
ACCOUNT = "wattherd-job"
ANSWER_SECONDS = 30.0
METADATA_FAILURES_FOR_ALARM = 6

# The watch on the lease comes first, so that the instance ends itself whatever fails after it. sshd comes last, so that
# an instance that answers is ready. It is a second sshd, since each image sets up its own in another way.
SCRIPT = """\
#!/bin/sh
# wattherd's user data, version 1
export WATTHERD_NODE={name} PATH="$PATH:/usr/sbin:/sbin"
umask 077
mkdir -p {folder} && cd {folder} && touch lease
cat > stop {stop}
chmod +x stop
setsid sh -c 'while sleep {pause}; do
    [ $(( $(date +%s) - $(stat -c %Y lease || echo 0) )) -le {lease} ] || ./stop
done' < /dev/null > /dev/null 2>&1 &
[ ! -d /var/lib/cloud/scripts/per-boot ] || cp stop /var/lib/cloud/scripts/per-boot/wattherd-stop
trap '{folder}/stop' EXIT
set -e
{choose_name}printf %s {host_key} > host_key
printf '%s\\n' {login_key} > authorized_keys
cat > setup {setup}
cat > sshd_config <<END
Port {port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/authorized_keys
PidFile {folder}/sshd.pid
AllowUsers root
PermitRootLogin prohibit-password
PasswordAuthentication no
ChallengeResponseAuthentication no
END
umask 022
id {account} > /dev/null 2>&1 || useradd --create-home --home-dir /var/lib/{account} {account}
grep -q '^root:[^!]' /etc/shadow || usermod --password '*' root
(cd / && sh -e {folder}/setup)
mkdir -p /run/sshd
"$(command -v sshd)" -f {folder}/sshd_config
trap - EXIT
"""
# All instances of a launch get the same user data, so each takes its name by its launch index.
CHOOSE_NAME = """\
ask() {{ path=$1; shift; curl -fsS --noproxy '*' --max-time 5 --retry 5 "$@" {metadata_url}/latest/"$path"; }}
token=$(ask api/token -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60')
index=$(ask meta-data/ami-launch-index -H "X-aws-ec2-metadata-token: $token")
set -- {numbers}
shift "$index"
WATTHERD_NODE={pool}$1
"""


class Keyring:
    """Makes a host key and a login key for each launch before it is asked for, and all that is built from them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def make(self, token: str) -> None:
        folder = self._folder / token
        if not (folder / "known_hosts").exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
            write_atomically(folder / "login.pub", _make_key(folder / "login"), mode=0o600)
            # The file is this launch's alone, so it holds for whatever addresses its instances get.
            write_atomically(folder / "known_hosts", b"* " + _make_key(folder / "host") + b"\n", mode=0o600)

    def keep_only(self, tokens: Collection[str]) -> None:
        for name in set(os.listdir(self._folder) if self._folder.is_dir() else ()) - set(tokens):
            shutil.rmtree(self._folder / name, ignore_errors=True)

    def user_data(self, instance: Instance, pool: Pool) -> str:
        """Return the script for the instance's launch. It is the same for all instances of that."""
        folder = self._folder / instance.launch.token
        words = {"name": instance.launch.names[0]}
        words |= {"host_key": (folder / "host").read_text(), "login_key": (folder / "login.pub").read_text()}
        return SCRIPT.format(
            **{key: shlex.quote(text) for key, text in words.items()},
            choose_name=_choose_name(instance),
            stop=_here_document(f"#!/bin/sh\n{pool.stop_command}"),
            setup=_here_document(pool.setup),
            folder=FOLDER,
            account=ACCOUNT,
            port=instance.ssh_port,
            lease=round(instance.lease_seconds),
            pause=min(10, max(1, round(instance.lease_seconds / 10))),
        )

    def spec(self, instance: Instance) -> NodeSpec:
        folder, offer = self._folder / instance.launch.token, instance.offer
        login = Login(instance.address, instance.ssh_port, "root", folder / "login", folder / "known_hosts")
        return NodeSpec(
            instance.name,
            SshNode(instance.name, login, AGENT_FOLDER, instance.python),
            cores=offer.kind.vcpus,
            speed=offer.speed,
            memory_mb=offer.kind.usable_mb,
            resources={"gpu": offer.kind.gpus} if offer.kind.gpus else {},
            arch=offer.kind.arch,
            group=instance.token,
            system=NodePolicy(accounts={"*": ACCOUNT}, host_marks=machine_marks()).to_json(),
            rented=True,
            peer_address=instance.private_address,
        )


def _choose_name(instance: Instance) -> str:
    names, pool = instance.launch.names, instance.offer.pool
    if len(names) == 1:
        return ""
    url, numbers = shlex.quote(instance.metadata_url.rstrip("/")), " ".join(name.removeprefix(pool) for name in names)
    return CHOOSE_NAME.format(metadata_url=url, numbers=numbers, pool=shlex.quote(pool))


def _here_document(text: str) -> str:
    """Return a redirection that gives the text as it is. Quoting would make five bytes of each apostrophe."""
    end = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"<<'{end}'\n{text}\n{end}"


def _make_key(path: Path) -> bytes:
    """Write a private key, and return the public one."""
    key = Ed25519PrivateKey.generate()
    write_atomically(
        path, key.private_bytes(keys.Encoding.PEM, keys.PrivateFormat.OpenSSH, keys.NoEncryption()), mode=0o600
    )
    return key.public_key().public_bytes(keys.Encoding.OpenSSH, keys.PublicFormat.OpenSSH)


class MonitorReport(NamedTuple):
    """The result of one poll of an instance."""

    renewed: bool = False
    seconds_left: float | None = None
    """The time until EC2 takes the instance back, if it has given notice."""
    at_risk: bool = False
    error: str = ""
    """What is wrong, in words that follow the instance's name."""


class InstanceMonitor:
    """Renews one instance's lease and asks it for EC2's notices, on a thread of its own.

    `may_renew` is false while the cloud's thread is stuck, so that the instance then ends itself.
    """

    def __init__(
        self, instance: Instance, node: SshNode, report: Callable[[MonitorReport], None], may_renew: Callable[[], bool]
    ) -> None:
        self._instance, self._node, self._report, self._may_renew = instance, node, report, may_renew
        self._closed = threading.Event()
        threading.Thread(target=self._run, name=f"monitor of {instance.name}", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                words = (self._instance.metadata_url, LEASE)
                with contextlib.closing(self._node.run_module(spot.__name__, words)) as session:
                    self._watch(session)
            except (OSError, ValueError, TypeError) as error:
                self._report(MonitorReport(error=str(error)))
            self._closed.wait(self._instance.poll_seconds)

    def _watch(self, session: SshSession) -> None:
        failures = 0
        while True:
            began, renew = time.monotonic(), self._may_renew()
            reply = self._ask(session, renew)
            failures = failures + 1 if "trouble" in reply else 0
            error = ""
            if failures >= METADATA_FAILURES_FOR_ALARM:
                cause = printable(str(reply["trouble"]))
                error = f"cannot hear of revocations, since its metadata service fails ({cause})"
            left = min(max(float(reply["seconds_left"]), 0.0), spot.NOTICE_SECONDS) if "seconds_left" in reply else None
            self._report(MonitorReport(renew, left, bool(reply.get("at_risk")), error))
            if self._closed.wait(began + self._instance.poll_seconds - time.monotonic()):
                return

    def _ask(self, session: SshSession, renew: bool) -> dict[str, Any]:
        request = {"version": spot.VERSION, "renew": renew, "spot": self._instance.offer.market == "spot"}
        with session.deadline(ANSWER_SECONDS, "answer"):
            session.sendall(json.dumps(request).encode() + b"\n")
            line = session.read_after(spot.MARK.encode())
        if line is None:
            raise OSError(f"stopped answering about its lease ({session.ending()[1] or 'the connection ended'})")
        return dict(json.loads(line))
