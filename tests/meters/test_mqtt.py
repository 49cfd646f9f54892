import getpass
import socket
import subprocess
import sys
import tracemalloc

import pytest
from paho.mqtt import publish

from tests.helpers import free_port, need, until
from tests.meters.test_wired import outcome

pytestmark = pytest.mark.firmware


class Broker:
    """A real mosquitto on loopback, which wants a password."""

    def __init__(self, folder, certificate=None):
        self.port, self.settings = free_port(), folder / "mosquitto.conf"
        self.keys = {"url": f"mqtt://127.0.0.1:{self.port}", "topic": "meter/power", "user": "me"}
        subprocess.run([need("mosquitto_passwd"), "-c", "-b", folder / "passwords", "me", "right"], check=True)
        lines = [f"listener {self.port} 127.0.0.1", f"password_file {folder}/passwords", f"user {getpass.getuser()}"]
        if certificate:
            self.secure_port = free_port()
            lines += [
                f"listener {self.secure_port} 127.0.0.1",
                f"certfile {certificate.path}",
                f"keyfile {certificate.path}",
            ]
        self.settings.write_text("\n".join(lines) + "\n")

    def start(self):
        self.process = subprocess.Popen([need("mosquitto"), "-c", self.settings], stderr=subprocess.DEVNULL)
        until(self.listens, "mosquitto")

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.terminate()
        self.process.wait(30)

    def send(self, payload, retain=False):
        login = {"username": "me", "password": "right"}
        publish.single("meter/power", payload, 1, retain, "127.0.0.1", self.port, auth=login)
        return True


@pytest.fixture
def broker(tmp_path, monkeypatch, certificate):
    monkeypatch.setenv("RIGHT", "right")
    monkeypatch.setenv("WRONG", "wrong")
    broker = Broker(tmp_path, certificate)
    broker.start()
    yield broker
    broker.stop()


def test_messages_are_read_once_and_again_after_the_broker_restarts(meter, broker):
    opened = meter("mqtt", **broker.keys, secret_env="RIGHT", field="ENERGY.Power", unit="kW")
    assert until(lambda: broker.send('{"ENERGY": {"Power": 1.5}}') and opened.read()) == 1500
    assert until(lambda: opened.read() is None)
    assert until(lambda: broker.send("Offline") and "not JSON" in str(outcome(opened)))
    broker.stop()
    assert until(lambda: "the broker" in str(outcome(opened)))
    broker.start()
    assert until(lambda: broker.send('{"ENERGY": {"Power": 2}}') and outcome(opened) == 2000)


def test_a_retained_message_is_no_reading(meter, broker):
    broker.send("999", retain=True)
    opened = meter("mqtt", **broker.keys, secret_env="RIGHT", stale_seconds=0.5)
    assert "nothing came on meter/power" in until(lambda: outcome(opened))
    assert until(lambda: broker.send("5") and isinstance(read := outcome(opened), float) and read) == 5


def test_a_wrong_password_is_named(meter, broker):
    opened = meter("mqtt", **broker.keys, secret_env="WRONG")
    assert "Not authorized" in until(lambda: outcome(opened))


def test_messages_about_something_else_spoil_no_reading(meter, broker):
    opened = meter("mqtt", **broker.keys, secret_env="RIGHT", field="grid.power")
    until(lambda: broker.send('{"grid": {"power": 1}}') and opened.read())
    for payload in ('{"grid": {"power": 300}}', '{"grid": {"power_L1": 100}}', "online", '{"grid": {"power_L2": 200}}'):
        broker.send(payload)
    until(lambda: "power_L2" in str(opened._passed_over))
    assert opened.read() == 300
    assert opened.read() is None


def test_a_topic_that_never_has_the_field_says_what_it_has(meter, broker):
    opened = meter("mqtt", **broker.keys, secret_env="RIGHT", field="watts", stale_seconds=0.3)
    until(lambda: broker.send('{"power": 5}') and "has no watts; set field" in str(outcome(opened)))


def test_a_huge_message_is_refused_before_it_is_read(meter, broker):
    opened = meter("mqtt", **broker.keys, secret_env="RIGHT")
    until(lambda: broker.send("1") and opened.read())
    address = f"'127.0.0.1', {broker.port}, auth=dict(username='me', password='right')"
    send = f"import paho.mqtt.publish as p; p.single('meter/power', b'1' * 30_000_000, 1, False, {address})"
    until(lambda: opened.read() is None)
    tracemalloc.start()
    try:
        subprocess.run([sys.executable, "-c", send], check=True)
        until(lambda: "larger than 1 MB" in str(outcome(opened)))
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()
    until(lambda: broker.send("2") and outcome(opened) == 2)


def test_a_broker_with_its_own_certificate(meter, broker, certificate):
    keys = broker.keys | {"url": f"mqtts://127.0.0.1:{broker.secure_port}", "secret_env": "RIGHT"}
    for trust in ({}, {"fingerprint": "0" * 64}):
        opened = meter("mqtt", **keys, **trust)
        assert f'fingerprint = "{certificate.fingerprint}"' in until(lambda opened=opened: outcome(opened))
    for trust in ({"ca_file": "ca.pem"}, {"fingerprint": certificate.fingerprint}):
        opened = meter("mqtt", **keys, **trust)
        assert until(lambda opened=opened: broker.send("7") and opened.read()) == 7
