"""What a real host publishes, read by Home Assistant's own code. `.ci/home-assistant.sh` runs this."""

import json
import subprocess
from pathlib import Path

from tests.dashboards.broker import host_on_a_broker
from tests.helpers import ROOT, until


def test_home_assistant_takes_every_entity_and_reads_its_state(tmp_path):
    with host_on_a_broker(tmp_path) as (rig, _, heard):
        rig.client.post("/api/jobs", {"command": ["sleep", "600"]})
        heard.send("200")
        working = heard.state(lambda state: state["cap_watts"] and state["cost"] and state["tasks_running"])
        heard.send("off")
        rig.meter.watts = None
        blind = heard.state(lambda state: state["alarms"] and not state["cap_watts"] and not state["building_watts"])
        given = {"configs": heard.configs(), "states": [working, blind], "folder": str(tmp_path)}
        command = [ROOT / ".tools/homeassistant/bin/python", "-I", Path(__file__).with_name("in_home_assistant.py")]
        done = subprocess.run(command, input=json.dumps(given), stdout=subprocess.PIPE, text=True, check=True)
        entities = json.loads(done.stdout)
        heard.send(entities["cap_watts"]["command"])
        until(lambda: [each["watts"] for each in rig.status()["overrides"]] == [150], "the number's command")
        heard.send(entities["end_cap"]["command"])
        until(lambda: not rig.status()["overrides"], "the button's command")

    assert len(entities) == len(given["configs"]) == 18
    assert entities["office_watts"]["values"] == [100, None]
    assert entities["cap_watts"]["values"] == [200, None]
    assert entities["problem"]["values"] == [False, True]
    assert entities["problem"]["attributes"] == {"alarms": blind["alarm_texts"]}
    assert entities["cluster_kwh"]["values"][0] == working["cluster_kwh"]
    assert {name for name, entity in entities.items() if entity["suits_energy_dashboard"]} == {
        *("cluster_kwh", "import_kwh", "export_kwh")
    }
