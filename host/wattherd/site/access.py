"""The keys with which a table logs in to a device or a broker, and says which certificate it trusts."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple
from urllib.parse import parse_qs, urlsplit

from pydantic import AfterValidator, Field

from wattherd.errors import UserError
from wattherd.site.table import Faults, Table

if TYPE_CHECKING:
    import ssl

MAX_SECRET_BYTES = 10_000
SECRET_CURE = "keep it out of the site file, and name its place with secret_env or secret_file"
_SECRET_NAMES = {"password", "passwd", "pwd", "pass", "token", "access_token", "apikey", "api_key", "auth_key"}


def check_url(text: str) -> str:
    """Return the text if it is a whole URL that holds no login."""
    try:
        parts = urlsplit(text)
        (parts.hostname or "").encode("idna")
        whole = parts.hostname and parts.port != 0 and text.isprintable() and " " not in text
    except ValueError:
        whole = False
    if not whole:
        raise ValueError('must be a whole address, such as "http://192.168.1.20"')
    if parts.username is not None or _SECRET_NAMES & {name.lower() for name in parse_qs(parts.query)}:
        raise ValueError(f"holds a login; {SECRET_CURE}")
    return text


def _fingerprint(text: str) -> str:
    """Return the bare digits of a fingerprint, as a browser or openssl prints it."""
    digits = re.sub(r"^sha-?256(fingerprint)?[=:]?|:", "", "".join(text.lower().split()))
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise ValueError("must be the certificate's SHA-256 fingerprint, of 64 hex digits; wattherd check shows it")
    return digits


Text = Annotated[str, Field(min_length=1, max_length=2000)]
Url = Annotated[Text, AfterValidator(check_url)]
Fingerprint = Annotated[Text, AfterValidator(_fingerprint)]


class Credentials(NamedTuple):
    """The login and the trust that the keys of a table name, as read from their files."""

    user: str | None = None
    secret: str | None = None
    tls: "ssl.SSLContext | None" = None
    """The certificates to trust, or None for the system's."""


class Access(Table):
    """The base of a table that reaches a server."""

    user: Text | None = None
    secret_env: Text | None = None
    secret_file: Text | None = None
    ca_file: Text | None = None
    fingerprint: Fingerprint | None = None

    def access_faults(self, url: str | None) -> Faults:
        """Yield the faults between these keys and the table's URL."""
        if self.secret_env and self.secret_file:
            yield "secret_file", "cannot be given together with secret_env; keep one of them"
        if self.ca_file and self.fingerprint:
            yield "fingerprint", "cannot be given together with ca_file; keep one of them"
        if url and (scheme := urlsplit(url).scheme) in ("http", "mqtt") and (self.ca_file or self.fingerprint):
            key = "ca_file" if self.ca_file else "fingerprint"
            yield key, f"protects nothing over {scheme}://; begin the address with {scheme}s://, or take it out"

    def credentials(self, site_path: Path, subject: str) -> Credentials:
        """Read the secret and the certificates that the keys name. An error names the table as `subject`."""
        where = f"{site_path}: {subject}"
        return Credentials(self.user, self._secret(site_path.parent, where), self._tls(site_path.parent, where))

    def _secret(self, folder: Path, where: str) -> str | None:
        if self.secret_env:
            text, place = os.environ.get(self.secret_env, ""), "the environment variable that secret_env names"
        elif self.secret_file:
            place = str(folder / self.secret_file)
            try:
                with open(place, encoding="utf-8-sig") as file:
                    text = file.read(MAX_SECRET_BYTES + 1)
            except (OSError, ValueError) as error:
                cause = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
                raise UserError(f"{where}: cannot read {place} ({cause}); put the password or token in it") from None
        else:
            return None
        text = text.strip("\r\n")
        if not text or not text.isprintable() or len(text) > MAX_SECRET_BYTES:
            raise UserError(f"{where}: {place} must hold the password or token, on one line; set it")
        return text

    def _tls(self, folder: Path, where: str) -> "ssl.SSLContext | None":
        import ssl  # every command reads the site file, and few need TLS

        from wattherd.common import tls

        if not self.ca_file:
            return tls.pinned(self.fingerprint) if self.fingerprint else None
        try:
            return tls.trusting(folder / self.ca_file)
        except (ssl.SSLError, ValueError):
            cause = "it holds no certificate as text"
        except OSError as error:
            cause = str(error.strerror)
        cure = "put the authority's certificate in it, in PEM form, which begins with -----BEGIN CERTIFICATE-----"
        raise UserError(f"{where}: cannot use {folder / self.ca_file} ({cause}); {cure}")
