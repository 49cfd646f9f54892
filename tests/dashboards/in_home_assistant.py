"""Runs under Home Assistant's Python: reads discovery messages and states as its MQTT integration does.

Nothing is started, and nothing is connected to. It takes JSON on its input, and prints what each entity would show.
"""

import asyncio
import json
import sys
from datetime import datetime

from homeassistant.components.energy import validate
from homeassistant.components.mqtt import binary_sensor, button, discovery, number, sensor
from homeassistant.components.mqtt.const import PAYLOAD_NONE
from homeassistant.components.mqtt.models import MqttCommandTemplate, MqttValueTemplate
from homeassistant.components.sensor import DEVICE_CLASS_STATE_CLASSES, DEVICE_CLASS_UNITS
from homeassistant.core import HomeAssistant
from homeassistant.helpers import config_validation, frame

PLATFORMS = {"sensor": sensor, "binary_sensor": binary_sensor, "number": number, "button": button}


def render(template, state):
    return MqttValueTemplate(template).async_render_with_possible_json_value(json.dumps(state))


def value_of(platform, config, state):
    text = render(config["value_template"], state)
    if text == PAYLOAD_NONE:
        return None
    if platform == "binary_sensor":
        return {config["payload_on"]: True, config["payload_off"]: False}[text]
    if platform == "number":
        assert config["min"] <= float(text) <= config["max"]
    if config.get("device_class") == "timestamp":
        assert datetime.fromisoformat(text).tzinfo
    return float(text) if config.keys() & {"state_class", "unit_of_measurement"} else text


def read(topic, message, states):
    platform = discovery.TOPIC_MATCHER.match(topic.removeprefix("homeassistant/"))["component"]
    config = PLATFORMS[platform].DISCOVERY_SCHEMA(message)
    assert message.keys() <= config.keys(), f"{topic} has keys that Home Assistant drops"
    kind, unit = config.get("device_class"), config.get("unit_of_measurement")
    if platform == "sensor" and "state_class" in config and kind:
        assert config["state_class"] in DEVICE_CLASS_STATE_CLASSES[kind]
        assert unit in DEVICE_CLASS_UNITS.get(kind, [unit])
    attributes = config.get("json_attributes_template")
    return {
        "values": [value_of(platform, config, state) for state in states if "value_template" in config],
        "attributes": attributes and json.loads(render(attributes, states[-1])),
        "command": config.get("payload_press") or str(MqttCommandTemplate(None).async_render(150)),
        "suits_energy_dashboard": unit in validate.ENERGY_USAGE_UNITS.get(kind, ())
        and config["state_class"] in ("total", "total_increasing"),
    }


async def main():
    given = json.load(sys.stdin)
    hass = HomeAssistant(given["folder"])  # templates need one; it is never started
    frame.async_setup(hass)
    assert config_validation.template("{{ 1 }}").hass is hass
    configs = given["configs"].items()
    print(json.dumps({topic.split("/")[3]: read(topic, message, given["states"]) for topic, message in configs}))


asyncio.run(main())
