"""`wattherd check` on sources that speak seldom. The clock is virtual, and moves whenever the probe sleeps."""

import contextlib
import dataclasses
import socket
import time
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.meters.codec_checks import telegram
from wattherd.check import probes
from wattherd.meters import mqtt, poller, values
from wattherd.site.meters import Meter


class Clock:
    """Calls `speak` once a minute."""

    now, speak, time = 0.0, None, time.time

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        minute, self.now = self.now // 60, self.now + seconds
        if self.speak and self.now // 60 > minute:
            self.speak()


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(poller, "time", clock)
    monkeypatch.setattr(values, "time", clock)
    return clock


@pytest.fixture
def check(site, tmp_path):
    def check(say=print, **keys):
        meters = [Meter(name="m", measures="building", **keys)]
        (line,) = probes.probe_site(dataclasses.replace(site, meters=meters), tmp_path, say)
        return line.result, line.text

    return check


@pytest.fixture
def publish(monkeypatch):
    client = mock.Mock(problem=None)
    monkeypatch.setattr(mqtt, "MqttClient", lambda *_, **__: client)
    return lambda value: client.on_message(client, None, SimpleNamespace(retain=False, payload=b"%d" % value))


MQTT = {"driver": "mqtt", "url": "mqtt://127.0.0.1", "topic": "power"}


def test_a_topic_that_is_published_once_a_minute_passes(clock, check, publish):
    clock.speak = lambda: publish(750)
    assert check(**MQTT) == ("ok", "reads 750 W")
    assert clock.now < 70


def test_a_total_that_is_published_once_a_minute_passes(clock, check, publish):
    clock.speak = lambda: publish(10 * (clock.now // 60))
    result, text = check(**MQTT, unit="Wh")
    assert (result, float(text.split()[1])) == ("ok", pytest.approx(600, rel=0.15))


def test_a_polled_total_that_rises_once_a_minute_passes_without_a_flood_of_requests(clock, check, device):
    device.routes["/"] = lambda _: 1000 + 10 * (clock.now // 60)
    result, text = check(driver="http", url=device.url, unit="Wh")
    assert (result, float(text.split()[1])) == ("ok", pytest.approx(600, rel=0.15))
    assert len(device.asked) < 100


def test_a_p1_port_that_speaks_once_a_minute_passes(clock, check):
    def speak():
        line = stack.enter_context(bridge.accept()[0])
        time.sleep(0.5)  # pyserial drops what comes while it opens the port
        line.sendall(telegram(b"1-0:1.7.0(00.590*kW)"))
        clock.sleep = time.sleep

    clock.speak = speak
    with socket.create_server(("127.0.0.1", 0)) as bridge, contextlib.ExitStack() as stack:
        bridge.settimeout(30)
        assert check(driver="p1", address=f"127.0.0.1:{bridge.getsockname()[1]}") == ("ok", "reads 590 W")


def test_a_silent_source_fails_once_its_driver_gives_up(clock, check, publish):
    result, text = check(**MQTT, stale_seconds=20.0)
    assert (result, text.startswith("nothing came on power for over 20 s"), clock.now < 25) == ("failed", True, True)
    assert check(**MQTT)[0] == "failed"


def test_a_source_that_may_be_silent_for_longer_than_the_check_waits_gets_a_note(clock, check, publish):
    assert check(**MQTT, stale_seconds=900.0)[0] == "note"
    assert clock.now < 215


def test_the_user_is_told_what_keeps_the_check_waiting(check, publish, monkeypatch):
    def say(text):
        said.append(text)
        publish(5)

    said = []
    monkeypatch.setattr(probes, "NOTICE_SECONDS", 1)
    assert check(say, **MQTT) == ("ok", "reads 5 W")
    assert said == ["Waiting up to 3.3 min for a reading from m…"]
