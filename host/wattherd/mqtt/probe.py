"""Tries the broker of [mqtt], for `wattherd check`."""

import contextlib
import threading

from wattherd.common.mqtt import MqttClient
from wattherd.errors import UserError
from wattherd.site import Site
from wattherd.site.mqtt import Mqtt

ANSWER_SECONDS = 20.0


def probe_broker(table: Mqtt, site: Site) -> tuple[bool, str]:
    """Log in, publish nothing, and return whether that worked, with words for a person."""
    answered = threading.Event()
    try:
        credentials = table.credentials(site.path, "[mqtt]")
    except UserError as error:
        return False, str(error)
    client = MqttClient(table.url, *credentials, on_ready=answered.set, on_problem=lambda _: answered.set())
    with contextlib.closing(client):
        client.start()
        if not answered.wait(ANSWER_SECONDS):
            return False, f"{table.url} does not answer as an MQTT broker; check its port"
        return not client.problem, client.problem or f"{table.url} lets the host in"
