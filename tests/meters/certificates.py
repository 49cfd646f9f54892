"""A certificate for loopback, signed by an authority that no system trusts."""

import ipaddress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def issue(folder, address="127.0.0.1"):
    """Write ca.pem, and device.pem with the device's certificate and key."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))

    def sign(name, public_key, extension):
        now, subject, issuer = datetime.now(UTC), *(x509.Name.from_rfc4514_string(f"CN={n}") for n in (name, "Lab"))
        day = timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer, subject, public_key, x509.random_serial_number(), now - day, now + day
        )
        return builder.add_extension(extension, critical=True).sign(authority_key, hashes.SHA256())

    authority = sign("Lab", authority_key.public_key(), x509.BasicConstraints(ca=True, path_length=None))
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    device = sign("device", key.public_key(), names)
    (folder / "ca.pem").write_bytes(authority.public_bytes(Encoding.PEM))
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (folder / "device.pem").write_bytes(device.public_bytes(Encoding.PEM) + secret)
    return SimpleNamespace(path=folder / "device.pem", fingerprint=device.fingerprint(hashes.SHA256()).hex())
