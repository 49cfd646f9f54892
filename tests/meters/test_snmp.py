"""PDUs over SNMP, against snmpsim with recordings of real ones. The community names the recording."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT, free_port, until
from tests.meters.test_add import add, site_file  # noqa: F401
from tests.meters.test_wired import outcome
from wattherd.errors import UserError
from wattherd.meters import probe_meter
from wattherd.site import Site
from wattherd.site.meters import Meter

pytestmark = pytest.mark.firmware
RECORDINGS = ROOT / ".tools" / "pdu-recordings"
HUNDREDTHS_OF_A_KW = "1.3.6.1.4.1.318.1.1.26.4.3.1.5.1"


@pytest.fixture(scope="module")
def pdu(tmp_path_factory):
    if not RECORDINGS.exists():
        pytest.skip("needs snmpsim's recordings; .ci/run installs them")
    folder, address = tmp_path_factory.mktemp("snmpsim"), f"127.0.0.1:{free_port()}"
    (data := folder / "data").mkdir()
    for recording in RECORDINGS.iterdir():
        (data / recording.name).write_bytes(recording.read_bytes())
    for default in ("public", "self"):  # the usual community, and version 3's empty context
        (data / f"{default}.snmprec").write_bytes((RECORDINGS / "apc-8932.snmprec").read_bytes())
    (data / "switch.snmprec").write_text("1.3.6.1.2.1.1.1.0|4|A network switch\n")
    command = [sys.executable, "-c", "from snmpsim.commands.responder import main; main()", "--logging-method=null"]
    command += [f"--data-dir={data}", f"--cache-dir={folder}/cache", f"--agent-udpv4-endpoint={address}"]
    command += ["--v3-user=reader", "--v3-auth-key=long enough", "--v3-auth-proto=SHA"]
    command += ["--v3-priv-key=long enough", "--v3-priv-proto=AES"]
    environment = os.environ | {"SNMPSIM_ALLOW_ROOT": "true"}
    with subprocess.Popen(command, env=environment, cwd=folder, stdout=subprocess.DEVNULL) as simulator:
        try:
            spec = Meter(name="m", measures="nodes", driver="snmp", address=address, timeout_seconds=0.5)
            until(lambda: simulator.poll() is not None or probe_meter(spec, Site(folder / "site.toml")).watts)
            assert simulator.poll() is None
            yield address
        finally:
            simulator.terminate()


@pytest.fixture
def read(meter, pdu, monkeypatch):
    def read(secret, **keys):
        monkeypatch.setenv("SECRET", secret)
        return outcome(meter("snmp", **{"address": pdu, "secret_env": "SECRET", "timeout_seconds": 20.0} | keys))

    return read


@pytest.mark.parametrize(("recording", "watts"), [("apc-8932", 160), ("apc-8641", 1230), ("apc-7902b", 192)])
def test_apcs_pdus_need_no_oid(read, recording, watts):
    assert read(recording) == watts


def test_stated_objects_are_scaled_and_added_up(read):
    assert read("apc-8932", oid=f".{HUNDREDTHS_OF_A_KW}", scale=10.0) == 160
    assert read("apc-8641", oid=[HUNDREDTHS_OF_A_KW, "1.3.6.1.4.1.318.1.1.26.6.3.1.7.1"]) == 121 + 122


def test_version_3(read):
    assert read("long enough", user="reader") == 160
    assert "check address, user and its passphrase" in read("wrong but long", user="reader", timeout_seconds=0.4)
    with pytest.raises(UserError, match="8 or more characters"):
        read("short", user="reader")


def test_what_is_no_reading_has_a_cause(read):
    assert "does not measure it" in read("apc-7902b", oid=HUNDREDTHS_OF_A_KW)
    assert "has no 1.3.6.1.4.1.318.9" in read("apc-8932", oid=[HUNDREDTHS_OF_A_KW, "1.3.6.1.4.1.318.9"])
    assert "not a number" in read("switch", oid="1.3.6.1.2.1.1.1.0")
    assert "no PDU that is known" in read("switch")
    assert "the community" in (cause := read("hunter2", timeout_seconds=0.2))
    assert "hunter2" not in cause


def test_meter_add_finds_a_pdu(pdu, site_file):  # noqa: F811
    added = json.loads(add(site_file, pdu, "--measures", "nodes", "--json").stdout)
    assert (added["meter"]["driver"], added["watts"]) == ("snmp", 160)
