"""The folder beside the site file that holds the host's own SSH key, and the nodes' host keys."""

from collections.abc import Mapping
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from paramiko import PKey

from wattherd.errors import UserError
from wattherd_scheduler.ssh.session import private_key
from wattherd_scheduler.util.files import write_atomically

FOLDER = "wattherd-ssh"
KEY, KNOWN_HOSTS = f"{FOLDER}/key", f"{FOLDER}/known_hosts"
"""Both are relative to the site file."""


def public_text(key: PKey) -> str:
    """Return the key as it stands in authorized_keys and known_hosts."""
    return f"{key.get_name()} {key.get_base64()}"


def ensure_key(site_folder: Path) -> str:
    """Return the public half of the host's key, which is made if there is none."""
    path = site_folder / KEY
    if not path.exists():
        encoding = (serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
        _write(path.with_name(".gitignore"), b"key\n")
        _write(path, Ed25519PrivateKey.generate().private_bytes(*encoding), mode=0o600)
    try:
        return public_text(private_key(path))
    except PermissionError as error:
        raise UserError(f"the host {error}") from None


def record_host_keys(path: Path, keys: Mapping[str, PKey | None]) -> None:
    """Put host keys into a known_hosts file that only wattherd writes, by their labels. None takes one out."""
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.exists() else []
    lines = [line for line in lines if line.partition(" ")[0] not in keys]
    lines += [f"{label} {public_text(key)}" for label, key in keys.items() if key]
    _write(path, "".join(f"{line}\n" for line in lines).encode())


def _write(path: Path, content: bytes, mode: int | None = None) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, content, mode=mode, keep_permissions=True, durable=True)
    except OSError as error:
        raise UserError(f"{path} cannot be written ({error.strerror}); run this as the host's account") from None
