"""Stores what today's host leaves on disk, for every later one to be tested on. Run it when a format's version rises.

python -m tests.store.make_sample 2
"""

import json
import sys
import tempfile
import time
from datetime import UTC
from pathlib import Path

from tests.helpers import until
from tests.host.rig import SITE, Rig
from wattherd.boards import logs
from wattherd.cloud.offers import InstanceType, Offer
from wattherd.cloud.state import AccountRegion, CloudState, CloudStore, Instance
from wattherd.site.model import VERSION
from wattherd.store.backup import back_up
from wattherd.web.auth.accounts import Accounts
from wattherd_scheduler.api.jobs import NO_INDEX
from wattherd_scheduler.slurm.store import SlurmStore

SAMPLES = Path(__file__).with_name("samples")
BOARD_PORTS = (47411, 47412)
PASSWORD = "a sample's password"
HEAD = f"version = {VERSION}\n"
EXTRA = f"""
[[limits]]
watts = 5000
window_minutes = 30

[scheduler]
keep_days = 36500

[tariff]
price_per_kwh = 0.2

[[boards]]
name = "rack1"
host = "127.0.0.1"
host_port = {BOARD_PORTS[0]}
port = {BOARD_PORTS[1]}
"""
COUNTER = """
[ -f "$WATTHERD_CHECKPOINT_DIR/place" ] && exec cat "$WATTHERD_CHECKPOINT_DIR/place"
cd "$WATTHERD_CHECKPOINT_DIR"
trap 'echo halfway > place; : > .done' USR1
echo begun
while :; do sleep 0.1; done
"""


def live(rig):
    """Job 1 is done, job 2 has a checkpoint, and job 3 has an input and waits for it."""
    client = rig.client
    client.post("/api/jobs", {"command": ["sh", "-c", "echo first | tee out"], "outputs": ["out"]})
    until(lambda: client.get("/api/jobs/1")["state"] == "done")
    client.post("/api/jobs", {"command": ["sh", "-c", COUNTER], "checkpoint": True})
    until(lambda: client.get("/api/jobs/2/log")["text"])
    key = json.loads(client.raw("POST", "/api/jobs/files", b"an input\n"))["key"]
    client.post("/api/jobs", {"command": ["cat", "in"], "inputs": [{"name": "in", "key": key}], "after_ok": ["2"]})
    client.post("/api/users", {"name": "ada", "role": "user"})
    Accounts(rig.data).set_password("ada", PASSWORD)
    rules = client.get("/api/rules")
    limits = [{"watts": 1000}, {"watts": 4000, "window_minutes": 30}]
    client.call("PUT", "/api/rules", {"revision": rules["revision"], "limits": limits, "bands": []})
    client.post("/api/overrides", {"kind": "cap", "watts": 900, "minutes": 60, "note": "a sample's cap"})
    logs.append(rig.data, [("rack1", time.time(), "booted")])
    until(lambda: (rig.data / "alerts.json").exists() and "rack1" in (rig.data / "alerts.json").read_text())
    for node in ("pc1", "pc2"):
        client.post(f"/api/nodes/{node}/hold", {"state": "off"})
    rig.until(lambda status: all(node["state"] == "stopped" for node in status["nodes"]))
    assert list(rig.data.glob("jobs/jobs/2/checkpoints/*"))


def add_other_parts(data):
    """What a site with Slurm and with cloud pools keeps as well."""
    job = {"job": 7, "owner": "ada", "uid": 1000, "name": "scan", "command": '["scan"]', "cores": 1, "priority": 0}
    SlurmStore(data / "jobs").add({**job, "submitted": time.time(), "is_array": 0}, [NO_INDEX])
    offer = Offer("cloud", "c7g.large", "eu-west-1", "", "spot", 0.5, 1.0, InstanceType(2, 4096, "aarch64"))
    place = AccountRegion("eu-west-1", endpoint_url="http://127.0.0.1:9")
    instance = Instance("cloud1", "token", offer, place, "ada", 0, 0, 0, 900, 5, 22, "python3", "")
    memory = CloudState({"cloud1": instance})
    memory.ledger.charge(instance, 3600, UTC)
    assert CloudStore(data).save(memory)


def main():
    with tempfile.TemporaryDirectory() as name, Rig(Path(name), HEAD + SITE + EXTRA, echo=False) as rig:
        live(rig)
        rig.stop()
        add_other_parts(rig.data)
        rig.site_path.write_text(rig.site_path.read_text().replace(rig.meter.url, "METER_URL"))
        print(back_up(rig.data, rig.site_path, SAMPLES / f"{int(sys.argv[1])}.zip"))


if __name__ == "__main__":
    main()
