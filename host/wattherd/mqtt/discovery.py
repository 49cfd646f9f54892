"""The messages by which Home Assistant discovers the site. Each entity shows the field of its name in the state."""

import math
import re
from collections.abc import Mapping
from typing import Any

from wattherd import __version__
from wattherd.site import Site
from wattherd.site.mqtt import Mqtt

Config = Mapping[str, Any]
STATE, AVAILABILITY, SET_CAP = "state", "availability", "cap/set"
END_CAP = "off"
_WATTS = {"device_class": "power", "unit_of_measurement": "W", "suggested_display_precision": 0}
_POWER = {**_WATTS, "state_class": "measurement"}
_ENERGY = {
    "device_class": "energy",
    "unit_of_measurement": "kWh",
    "state_class": "total_increasing",
    "suggested_display_precision": 2,
}
_COUNT = {"state_class": "measurement"}
SENSORS: Mapping[str, Config] = {
    "building_watts": {"name": "Building power", **_POWER},
    "office_watts": {"name": "Office power", **_POWER},
    "cluster_watts": {"name": "Cluster power", **_POWER},
    "limit_watts": {"name": "Limit", **_POWER},
    "budget_watts": {"name": "Cluster budget", **_POWER},
    "cluster_kwh": {"name": "Cluster energy", **_ENERGY},
    "import_kwh": {"name": "Building import", **_ENERGY},
    "export_kwh": {"name": "Building export", **_ENERGY},
    "nodes_running": {"name": "Nodes running", "icon": "mdi:server", **_COUNT},
    "tasks_running": {"name": "Jobs running", "icon": "mdi:cog-play", **_COUNT},
    "tasks_waiting": {"name": "Jobs waiting", "icon": "mdi:tray-full", **_COUNT},
    "alarms": {"name": "Alarms", "icon": "mdi:alert", **_COUNT},
    "verdict": {"name": "Status", "icon": "mdi:shield-check"},
}


def discovery_messages(site: Site, table: Mqtt) -> dict[str, Config | None]:
    """Return each entity's configuration by its topic. None stands for one that the site lacks, and removes it."""
    state = table.topic(STATE)

    def showing(field: str, config: Config) -> Config:
        return {**config, "state_topic": state, "value_template": f"{{{{ value_json.{field} }}}}"}

    entities: dict[tuple[str, str], Config | None] = {
        ("sensor", field): showing(field, config) for field, config in SENSORS.items()
    }
    entities["binary_sensor", "problem"] = {
        **showing("problem", {"name": "Problem", "device_class": "problem"}),
        **{"payload_on": "True", "payload_off": "False", "json_attributes_topic": state},
        "json_attributes_template": "{{ {'alarms': value_json.alarm_texts} | tojson }}",
    }
    currency = site.currency
    cost = {"name": "Cluster cost", "state_class": "total", "suggested_display_precision": 2}
    cost |= {"device_class": "monetary"} if re.fullmatch("[A-Z]{3}", currency) else {}
    entities["sensor", "cost"] = showing("cost", {**cost, "unit_of_measurement": currency}) if currency else None
    cap = {"name": "Cap", "device_class": "power", "unit_of_measurement": "W", "mode": "box", "min": 0, "step": 1}
    command = {"command_topic": table.topic(SET_CAP)}
    controls = {
        ("number", "cap_watts"): showing("cap_watts", {**cap, **command, "max": math.ceil(site.full_watts)}),
        ("sensor", "cap_ends"): showing("cap_ends", {"name": "Cap ends", "device_class": "timestamp"}),
        ("button", "end_cap"): {"name": "End cap", **command, "payload_press": END_CAP},
    }
    entities |= controls if table.allow_cap else dict.fromkeys(controls)
    return {
        f"{table.discovery_prefix}/{platform}/wattherd_{table.id}/{field}/config": config
        and {**config, "unique_id": f"wattherd_{table.id}_{field}", **_shared(site, table)}
        for (platform, field), config in entities.items()
    }


def _shared(site: Site, table: Mqtt) -> Config:
    device = {"identifiers": [f"wattherd_{table.id}"], "name": site.settings.name, "model": "wattherd"}
    link = {"configuration_url": site.settings.url} if site.settings.url else {}
    return {
        "availability_topic": table.topic(AVAILABILITY),
        "device": {**device, "sw_version": __version__, **link},
        "origin": {"name": "wattherd", "sw_version": __version__},
    }
