"""What each earlier wattherd left on disk is still read right. `make_sample.py` stores the samples."""

import contextlib
import json
import sqlite3
import zipfile
from datetime import date

import pytest

from tests.helpers import free_port, until
from tests.host.rig import Rig
from tests.store.make_sample import BOARD_PORTS, PASSWORD, SAMPLES
from wattherd.alerts.state import VERSION as ALERTS_VERSION
from wattherd.boards import keys, logs
from wattherd.cloud.state import VERSION as CLOUD_VERSION
from wattherd.cloud.state import CloudStore
from wattherd.control import state
from wattherd.site import model
from wattherd.store import backup, state_file
from wattherd.store.backup import restore
from wattherd.store.history import History
from wattherd.store.totals import Totals, read_totals
from wattherd.web.auth.accounts import Accounts
from wattherd_scheduler.slurm.store import SlurmStore

EVERY = sorted(SAMPLES.glob("*.zip"), key=lambda path: int(path.stem))
CURE = "a format has changed: raise its version, migrate the old one, and run python -m tests.store.make_sample"


def formats(data):
    """Each database's version and tables."""
    found = {}
    for path in (path for path in data.rglob("*") if path.suffix in backup.DATABASE_SUFFIXES):
        with contextlib.closing(sqlite3.connect(path)) as db:
            names = db.execute("SELECT type, name FROM sqlite_master").fetchall()
            columns = {name: db.execute(f"PRAGMA {kind}_info({name})").fetchall() for kind, name in names}
            found[path.name] = db.execute("PRAGMA user_version").fetchone(), columns
    return found


@pytest.fixture(scope="module")
def todays_formats(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("new")) as rig:
        SlurmStore(rig.data / "jobs")
        return formats(rig.data)


def test_the_newest_sample_is_of_todays_versions(tmp_path, todays_formats):
    data = tmp_path / "data"
    restore(EVERY[-1], data, tmp_path / "site.toml")
    assert formats(data) == todays_formats, CURE
    stored = {path.name: json.loads(path.read_text()) for path in data.glob("*.json")}
    versions = {name: content["version"] for name, content in stored.items()}
    versions["controller"] = stored["memory.json"]["value"]["controller"]["version"]
    versions["board log"] = json.loads((data / logs.FOLDER / "rack1.log").read_text())[0]
    versions["site file"] = int((tmp_path / "site.toml").read_text().split()[2])
    with zipfile.ZipFile(EVERY[-1]) as archive:
        versions["backup"] = json.loads(archive.read(backup.MANIFEST))["version"]
    assert versions == {
        **dict.fromkeys(
            ("memory.json", "overrides.json", "rules.json", "totals.json", "cloud-id.json"),
            state_file.VERSION,
        ),
        "cloud.json": CLOUD_VERSION,
        **{"alerts.json": ALERTS_VERSION, keys.FILE: keys.VERSION, "controller": state.VERSION},
        **{"board log": logs.VERSION, "site file": model.VERSION, "backup": backup.VERSION},
    }, CURE


@pytest.mark.parametrize("sample", EVERY, ids=lambda path: path.name)
def test_a_host_goes_on_from_a_sample(tmp_path, sample, todays_formats):
    restore(sample, tmp_path / "data", tmp_path / "site.toml")
    site = (tmp_path / "site.toml").read_text()
    for port in BOARD_PORTS:
        site = site.replace(str(port), str(free_port()))
    cloud = CloudStore(tmp_path / "data").load(0)
    assert cloud.instances["cloud1"].offer.type == "c7g.large"
    assert cloud.instances["cloud1"].launch == ("token", ("cloud1",), "")
    assert cloud.ledger.spent("cloud", date(1970, 1, 1))[0].usd == 0.5
    (tmp_path / "data" / "cloud.json").unlink()  # or the host would look for that instance
    rig = Rig(tmp_path, site)
    before = {name: json.loads((rig.data / name).read_text()) for name in (keys.FILE, "overrides.json")}
    token, totals = (rig.data / "token").read_text(), read_totals(rig.data) or Totals()
    with rig:
        client, history = rig.client, History(rig.data)
        assert SlurmStore(rig.data / "jobs").query("SELECT owner FROM jobs WHERE job = 7")[0]["owner"] == "ada"
        assert formats(rig.data) == todays_formats, CURE
        assert (rig.data / "token").read_text() == token
        until(lambda: (now := read_totals(rig.data)) and now != totals, "the totals to be counted")
        assert read_totals(rig.data).import_joules > totals.import_joules
        assert Accounts(rig.data).check_password("ada", PASSWORD)
        assert keys.read_keys(rig.data)["rack1"].secret == before[keys.FILE]["boards"]["rack1"]["secret"]
        assert [text for _, text in logs.read(rig.data, "rack1")] == ["booted"]
        assert [limit["watts"] for limit in rig.status()["limits"]] == [1000, 4000]
        client.post(f"/api/changes/{client.get('/api/changes')[0]['id']}/undo")
        rig.until(lambda status: status["limits"][1]["watts"] == 5000)

        assert history.decisions(0, 4e9, switches_only=True)[-1].action == "start"
        assert next(history.readings(0, 4e9)).watts == 100
        assert any("a sample's cap" in note.what for note in history.audit())
        added = client.post("/api/overrides", {"kind": "cap", "watts": 950, "minutes": 1})
        assert added["id"] == before["overrides.json"]["value"]["last_id"] + 1

        for node in ("pc1", "pc2"):
            client.post(f"/api/nodes/{node}/hold", {"state": "on"})
        until(lambda: client.get("/api/jobs/3")["ended"], "the sample's jobs to end")
        output = [client.get(f"/api/jobs/{id}/log")["text"].splitlines()[-1] for id in (1, 2, 3)]
        assert output == ["first", "halfway", "an input"]
        assert b"first\n" in client.raw("GET", "/api/jobs/1/outputs")
        assert not [word for word in ("damaged", "version", "Traceback") if word in rig.log]
