"""A real host on a real Mosquitto, and a client that hears all that it publishes."""

import contextlib
import json

from tests.helpers import until
from tests.host.rig import SITE, Rig
from tests.meters.test_mqtt import Broker
from wattherd.common.mqtt import MqttClient

TARIFF = '[tariff]\ncurrency = "EUR"\nprice_per_kwh = 0.3\ncarbon_g_per_kwh = 400\n'
STATE, AVAILABILITY, SET_CAP = (f"wattherd/cluster/{name}" for name in ("state", "availability", "cap/set"))


class Listener:
    def __init__(self, broker):
        self.last = {}
        self.client = MqttClient(broker.keys["url"], "me", "right", on_ready=lambda: self.client.subscribe("#"))
        self.client.on_message = lambda _client, _data, message: self.last.update({message.topic: message.payload})
        self.client.start()
        until(self.client.is_connected, "the listener to connect")

    def send(self, payload, retain=False):
        self.client.publish(SET_CAP, payload, qos=1, retain=retain).wait_for_publish(30)

    def state(self, condition=lambda state: True):
        return until(lambda: STATE in self.last and condition(now := json.loads(self.last[STATE])) and now, "a state")

    def configs(self):
        found = {topic: payload for topic, payload in self.last.copy().items() if topic.endswith("/config")}
        return {topic: json.loads(payload) for topic, payload in found.items() if payload}


def mqtt_table(broker, allow_cap=True):
    keys = f'url = "{broker.keys["url"]}"\nuser = "me"\nsecret_file = "secret"\nallow_cap = {json.dumps(allow_cap)}'
    return f"[mqtt]\n{keys}\ncap_minutes = 30\n"


@contextlib.contextmanager
def host_on_a_broker(folder):
    """Give the host, the broker and the listener."""
    broker = Broker(folder)
    (folder / "secret").write_text("right\n")
    broker.start()
    try:
        with (
            contextlib.closing((listener := Listener(broker)).client),
            Rig(folder, SITE + TARIFF + mqtt_table(broker)) as rig,
        ):
            yield rig, broker, listener
    finally:
        broker.stop()
