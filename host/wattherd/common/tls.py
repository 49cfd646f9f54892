"""Which certificates a client trusts: the system's, those of a site's own authority, or one by its fingerprint."""

import hashlib
import socket
import ssl
from pathlib import Path

HANDSHAKE_SECONDS = 3.0


class WrongFingerprint(ssl.SSLCertVerificationError):
    """The server's certificate is not the pinned one."""


def trusting(ca_file: Path) -> ssl.SSLContext:
    """Return a context that trusts only the certificates in a PEM file, and checks the server's name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # A file that an editor saved may begin with a byte order mark, or have names outside ASCII between its blocks.
    context.load_verify_locations(cadata=ca_file.read_text(encoding="ascii", errors="ignore"))
    return context


def pinned(fingerprint: str) -> ssl.SSLContext:
    """Return a context that accepts only the certificate with this SHA-256 fingerprint, whatever its name and age."""

    class PinnedSocket(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            if (found := _fingerprint(self)) != fingerprint:
                raise WrongFingerprint(ssl.SSL_ERROR_SSL, found)

    context = _unverified()
    context.sslsocket_class = PinnedSocket
    return context


def peer_fingerprint(host: str, port: int) -> str | None:
    """Return the fingerprint of the certificate that a server shows, or None if it shows none. Nothing else is sent."""
    try:
        with (
            socket.create_connection((host, port), HANDSHAKE_SECONDS) as plain,
            _unverified().wrap_socket(plain, server_hostname=host) as secure,
        ):
            return _fingerprint(secure)
    except OSError:
        return None


def explain_rejection(error: ssl.SSLCertVerificationError, host: str, port: int) -> str:
    """Return why a server's certificate was rejected, with the key of the site file that would accept it."""
    if isinstance(error, WrongFingerprint):
        return (
            f'shows another certificate than the pinned one; if it was renewed, write fingerprint = "{error.args[1]}"'
        )
    found = peer_fingerprint(host, port) or "…"
    cure = f'name its authority with ca_file or, if it is the device\'s own, write fingerprint = "{found}"'
    return f"has a certificate that is not trusted ({error.verify_message.rstrip('.')}); {cure}"


def _unverified() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _fingerprint(connection: ssl.SSLSocket) -> str:
    return hashlib.sha256(connection.getpeercert(binary_form=True) or b"").hexdigest()
