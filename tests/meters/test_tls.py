"""Devices with a certificate of their own."""

import pytest

from tests.meters.certificates import issue
from tests.meters.conftest import serving
from wattherd.errors import UserError
from wattherd.meters import NoReading
from wattherd.site.meters import DRIVER_KEYS, Meter

SHELLY = {"/shelly": {"gen": 3}, "/rpc/Shelly.GetStatus": {"pm1:0": {"apower": 4}}}


def test_a_new_shelly_leads_from_its_redirect_to_a_reading(meter, device, secure_device, certificate):
    device.routes["/shelly"] = lambda request: request.answer(
        307, headers=[("Location", f"{secure_device.url}/shelly")]
    )
    secure_device.routes |= SHELLY
    with pytest.raises(NoReading, match=f'redirects to "{secure_device.url}"'):
        meter("shelly", url=device.url).read()
    with pytest.raises(NoReading, match=f'not trusted .* fingerprint = "{certificate.fingerprint}"'):
        meter("shelly", url=secure_device.url).read()
    as_openssl_prints_it = "sha256 Fingerprint=" + bytes.fromhex(certificate.fingerprint).hex(":").upper()
    assert meter("shelly", url=secure_device.url, fingerprint=as_openssl_prints_it).read() == 4


def test_nothing_is_sent_to_a_server_with_another_certificate(meter, secure_device, tmp_path):
    (tmp_path / "other").mkdir()
    other = issue(tmp_path / "other")
    with pytest.raises(NoReading, match="another certificate than the pinned one"):
        meter("http", url=secure_device.url, fingerprint=other.fingerprint).read()
    with pytest.raises(NoReading, match="not trusted"):
        meter("http", url=secure_device.url, ca_file="other/ca.pem").read()
    assert secure_device.asked == []


def test_an_authority_vouches_only_for_the_name_in_the_certificate(meter, tmp_path):
    with serving(issue(tmp_path, "127.0.0.2")) as server, pytest.raises(NoReading, match="mismatch"):
        meter("http", url=server.url, ca_file="ca.pem").read()


@pytest.mark.parametrize("resave", [bytes, lambda pem: "\ufeff# Büro\r\n".encode() + pem.replace(b"\n", b"\r\n")])
def test_a_file_of_the_sites_own_authority(meter, secure_device, tmp_path, resave):
    secure_device.routes |= SHELLY
    (tmp_path / "ca.pem").write_bytes(resave((tmp_path / "ca.pem").read_bytes()))
    assert meter("shelly", url=secure_device.url, ca_file="ca.pem").read() == 4


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), (b"", "no certificate"), (b"0\x82", "no cert")])
def test_a_useless_ca_file_is_refused_at_the_start(meter, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "ca.pem").write_bytes(content)
    with pytest.raises(UserError, match=f"meter m: cannot use .*ca.pem .*{cause}"):
        meter("http", url="https://127.0.0.1:9", ca_file="ca.pem")


def test_every_driver_with_a_url_takes_both_keys_but_not_in_the_clear():
    assert all({"ca_file", "fingerprint"} <= optional for needed, optional in DRIVER_KEYS.values() if "url" in needed)
    spec = Meter(name="m", measures="office", driver="http", url="http://127.0.0.1", fingerprint="0" * 64)
    assert "protects nothing" in dict(spec.faults())["fingerprint"]
