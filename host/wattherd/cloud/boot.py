"""An instance's keys, the script that it runs when it first boots, and how the engine reaches it."""

import os
import shlex
import shutil
from collections.abc import Collection
from pathlib import Path

from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from wattherd.cloud.memory import Instance
from wattherd.common.files import replace_file
from wattherd.site.pools import Pool
from wattherd_scheduler.api.nodes import NodeSpec
from wattherd_scheduler.ssh import Login, SshNode
from wattherd_scheduler.system.policy import NodePolicy
from wattherd_scheduler.system.power import machine_marks

FOLDER = "/var/lib/wattherd-cloud"
LEASE = f"{FOLDER}/lease"
AGENT_FOLDER = "/var/lib/wattherd-agent"
ACCOUNT = "wattherd-job"

# The watch on the lease comes first, so that the instance ends itself whatever fails after it. sshd comes last, so that
# an instance that answers is ready. It is a second sshd, since each image sets up its own in another way.
SCRIPT = """\
#!/bin/sh
# wattherd's user data, version 1
export WATTHERD_NODE={name} PATH="$PATH:/usr/sbin:/sbin"
umask 077
mkdir -p {folder} && cd {folder} && touch lease
printf '#!/bin/sh\\n%s\\n' {stop} > stop && chmod +x stop
setsid sh -c 'while sleep {pause}; do
    [ $(( $(date +%s) - $(stat -c %Y lease || echo 0) )) -le {lease} ] || ./stop
done' < /dev/null > /dev/null 2>&1 &
[ ! -d /var/lib/cloud/scripts/per-boot ] || cp stop /var/lib/cloud/scripts/per-boot/wattherd-stop
trap '{folder}/stop' EXIT
set -e
printf %s {host_key} > host_key
printf '%s\\n' {login_key} > authorized_keys
printf %s {setup} > setup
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


class Keyring:
    """Each instance has a host key and a login key of its own, made here before it is launched."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def make(self, token: str) -> None:
        folder = self._folder / token
        if not (folder / "known_hosts").exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
            replace_file(folder / "login.pub", _make_key(folder / "login"))
            # The file is this instance's alone, so it holds for whatever address the instance gets.
            replace_file(folder / "known_hosts", b"* " + _make_key(folder / "host") + b"\n")

    def keep_only(self, tokens: Collection[str]) -> None:
        for name in set(os.listdir(self._folder) if self._folder.is_dir() else ()) - set(tokens):
            shutil.rmtree(self._folder / name, ignore_errors=True)

    def user_data(self, instance: Instance, pool: Pool) -> str:
        folder = self._folder / instance.token
        words = {"name": instance.name, "stop": pool.stop_command, "setup": pool.setup}
        words |= {"host_key": (folder / "host").read_text(), "login_key": (folder / "login.pub").read_text()}
        return SCRIPT.format(
            **{key: shlex.quote(text) for key, text in words.items()},
            folder=FOLDER,
            account=ACCOUNT,
            port=instance.ssh_port,
            lease=round(instance.lease_seconds),
            pause=min(10, max(1, round(instance.lease_seconds / 10))),
        )

    def spec(self, instance: Instance) -> NodeSpec:
        folder, offer = self._folder / instance.token, instance.offer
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
        )


def _make_key(path: Path) -> bytes:
    """Write a private key, and return the public one."""
    key = Ed25519PrivateKey.generate()
    replace_file(path, key.private_bytes(keys.Encoding.PEM, keys.PrivateFormat.OpenSSH, keys.NoEncryption()), True)
    return key.public_key().public_bytes(keys.Encoding.OpenSSH, keys.PublicFormat.OpenSSH)
