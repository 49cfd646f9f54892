"""The host's side of the protocol, its keys, and the diagnosis."""

import contextlib
import json
import random
import socket
import types

import pytest

from tests.boards.desk import site_text
from tests.helpers import until
from wattherd.boards import keys, logs
from wattherd.boards.check import diagnose
from wattherd.boards.health import alarms_of, board_health
from wattherd.boards.hub import BoardHub
from wattherd.boards.session import BoardSession, BoardUpdates
from wattherd.boards.tables import build_tables
from wattherd.errors import UserError
from wattherd.site import parse_site
from wattherd_firmware import protocol, schemas
from wattherd_firmware.board import LINES_PER_CALL, LOG_WIDTH, ROWS_PER_CALL
from wattherd_firmware.meters.common import MAX_MWH
from wattherd_firmware.protocol import Initiator, Message, Refused

SITE = parse_site(site_text())
TABLE = build_tables(SITE)["rack1"]
TAG = next(iter(TABLE.meters))
KEY = bytes(32)
STATUS = types.SimpleNamespace(nodes=(), office_peak_watts=None)


def report(**changes):
    body = {"firmware": "1", "clock": 100_000, "up": 99, "table": TABLE.digest, "want": 0, "nodes": "ss", "heap": 9}
    return {
        **body,
        "meters": [[TAG, 100_000, 4321, "", 0]],
        "backlog": 0,
        "refused": [0] * 5,
        "alone": False,
        **changes,
    }


class Exchange:
    def __init__(self):
        self.session, self.board, self.now = BoardSession("rack1", KEY, TABLE), Initiator("rack1", KEY), 0.0
        self.tell()

    def tell(self, updates=None, **changes):
        """What a report brings. `power` is then its answer."""
        updates, code = (
            updates or BoardUpdates({}, [], [], [], {}),
            Message(self.board.call(protocol.REPORT, report(**changes))),
        )
        answer = self.session.hear(code, ("127.0.0.1", 1), self.now, 1e9, updates)
        self.power = self.board.hear(Message(answer), schemas.POWER)
        return updates

    def health(self, unheard=()):
        return board_health(self.session, SITE.boards[0], self.now, set(unheard))


def test_a_node_that_is_heard_again_without_a_wake_is_found():
    exchange = Exchange()
    for states, found in (("ss", 0), ("ur", 1), ("rr", 1), ("rs", 0)):
        exchange.tell(nodes=states)
        assert exchange.session.found == set(TABLE.nodes[1 : 1 + found])


def test_a_node_that_runs_is_found_when_the_host_hears_its_board_again():
    exchange = Exchange()
    exchange.tell(nodes="sr")
    exchange.now += 45
    exchange.tell(nodes="sr")
    assert exchange.session.found == {"pc2"}


def test_a_reading_is_passed_on_once_and_an_old_one_only_as_history():
    exchange = Exchange()
    assert exchange.tell().readings == {"office": 432.1}
    assert exchange.tell().readings == {}
    later = {
        "clock": 130_000,
        "meters": [[TAG, 120_000, 30, "silent", 1]],
        "kept": [TAG, [[100_000, 1], [110_000, 20]]],
    }
    assert exchange.tell(**later)[:2] == ({}, [(20.0, "office", 2.0), (10.0, "office", 3.0)])
    assert exchange.power["kept"] == [TAG, 110_000]
    assert exchange.tell(**later).late == []


def test_of_two_readings_in_one_batch_the_first_is_history():
    exchange = Exchange()
    updates = exchange.tell(exchange.tell(), clock=101_000, meters=[[TAG, 101_000, 50, "", 0]])
    assert updates[:2] == ({"office": 5.0}, [(1.0, "office", 432.1)])


def test_a_meter_that_never_gave_a_reading_gives_no_zero():
    exchange = Exchange()
    assert exchange.tell(meters=[[TAG, -1, 0, "silent", 3]])[:2] == ({}, [])
    assert "A and B" in exchange.health().errors[0]


def test_an_order_stands_until_the_board_has_acted_or_it_lapses():
    exchange = Exchange()
    exchange.session.order("pc2", schemas.WAKE, 0)
    for states, orders in (("??", ".+"), ("sd", ".+"), ("su", None)):
        exchange.tell(nodes=states)
        assert exchange.power.get("orders") == orders
    exchange.session.order("pc1", schemas.WAKE, 0)
    exchange.now = 31
    exchange.tell()
    assert "orders" not in exchange.power


def test_an_order_to_stop_waits_for_a_node_that_the_board_has_yet_to_hear():
    exchange = Exchange()
    exchange.session.order("pc1", schemas.HALT, 0)
    for states, orders in (("ss", "-."), ("rs", "-."), ("ds", None)):
        exchange.tell(nodes=states)
        assert exchange.power.get("orders") == orders


@pytest.mark.parametrize(("states", "orders"), [("rd?r", "-."), ("rd?sr", None), ("rd" + schemas.STUCK + "r", None)])
def test_an_order_to_stop_is_given_again_only_if_the_board_has_forgotten_it(states, orders):
    exchange = Exchange()
    exchange.session.order("pc1", schemas.HALT, 0)
    for state in states:
        exchange.tell(nodes=state + "s")
    assert exchange.power.get("orders") == orders


@pytest.mark.parametrize(
    ("states", "ordered", "stopped"),
    [("rds", True, True), ("rs", True, True), ("rds", False, True), ("rs", False, False), ("ss", True, False)],
)
def test_a_node_is_off_only_if_it_was_heard_and_then_told_to_stop(states, ordered, stopped):
    exchange, told = Exchange(), []
    if ordered:
        exchange.session.order("pc1", schemas.HALT, 0)
    for state in states + "s":
        told += exchange.tell(nodes=state + "s").stopped
    assert told == ["pc1"] * stopped


def test_a_board_with_another_table_is_sent_this_one_and_its_states_mean_nothing():
    exchange, text = Exchange(), ""
    while len(text) < len(TABLE.text):
        exchange.tell(table="old", want=len(text), nodes="rr")
        text += exchange.power["part"][2]
    assert (text, exchange.session.states) == (TABLE.text, {})


def test_the_largest_report_fits_a_datagram():
    long_ago = 20 * 365 * 86_400_000
    meters = [[65535, long_ago, -(10**9), "bad-telegram", 10**8]] * schemas.MAX_METERS
    body = report(clock=long_ago, up=long_ago // 1000, nodes="r" * 64, meters=meters, refused=[10**8] * 5, want=12000)
    energy = [[65535, MAX_MWH]] * schemas.MAX_METERS
    for more in (
        {"energy": energy, "kept": [65535, [[long_ago, -(10**9)]] * (ROWS_PER_CALL - len(energy))]},
        {"energy": energy, "log": [[10**8, long_ago, "x" * LOG_WIDTH]] * (LINES_PER_CALL - 1)},
        {"energy": [], "kept": [65535, [[long_ago, -(10**9)]] * ROWS_PER_CALL]},
        {"energy": [], "log": [[10**8, long_ago, "x" * LOG_WIDTH]] * LINES_PER_CALL},
    ):
        assert len(Initiator("n" * 63, KEY).call(protocol.REPORT, body | more)) <= protocol.MAX_BYTES


@pytest.mark.parametrize("key", [*report(), "kept", "log", "energy"])
def test_sealed_nonsense_is_refused(key):
    for nonsense in (None, 1e400, 10**30, 0.5, [[]], {}, [None, 2]):
        with pytest.raises(Refused, match="malformed"):
            Exchange().tell(**{key: nonsense})


def test_a_boards_words_cannot_steer_a_terminal():
    exchange, escape = Exchange(), "\x1b[2J"
    updates = exchange.tell(firmware=escape, meters=[[TAG, -1, 0, escape, 1]], log=[[1, 0, escape]])
    assert "\\u001b" not in json.dumps([exchange.health(), updates])


@pytest.mark.parametrize(
    "changes", [{"clock": 10**15}, {"log": [[1, 10**15, "soon"]]}, {"kept": [TAG, [[-(10**15), 1]]]}]
)
def test_a_time_that_no_calendar_holds_is_refused(changes):
    with pytest.raises(Refused, match="malformed"):
        Exchange().tell(**changes)


def test_faults_of_nodes_and_silence_are_alarms():
    exchange = Exchange()
    exchange.tell(nodes="ns")
    assert [alarm.key for alarm in alarms_of(exchange.health({"pc2"}))] == [
        "board:rack1:did not wake",
        "board:rack1:not heard",
    ]
    exchange.now = 20
    assert [alarm.text for alarm in alarms_of(exchange.health())] == [
        "Board rack1: it is not heard; run wattherd board check rack1."
    ]


USB = report(link=2, address="10.0.0.5", host=["10.0.0.1", 7411], answered=False, node_names=["pc1", "pc2"])


@pytest.mark.parametrize(
    ("usb", "refusal", "step", "words"),
    [
        (None, "", "link", "1 blink, no link"),
        (USB | {"link": 0}, "", "link", "Ethernet cable"),
        (USB | {"link": 1}, "", "address", "DHCP"),
        (USB, "", "host", "10.0.0.1, UDP port 7411"),
        (USB, "forged", "key", "wrong key"),
        (None, "version", "key", "another version"),
    ],
)
def test_the_first_failure_of_the_chain_is_named(usb, refusal, step, words):
    exchange = Exchange()
    if refusal:
        exchange.session.refuse(refusal, 0)
    steps = diagnose(exchange.health(), usb)
    assert [found.name for found in steps] == ["link", "address", "host", "key"]
    assert [(found.name, words in found.text) for found in steps if found.ok is False] == [(step, True)]


class Inbox(list):
    late_readings = list.append

    def readings(self, watts, energy_wh):
        self.append(watts)


@pytest.fixture
def hub(tmp_path):
    """A hub, what it has passed on, and a board's socket and caller."""
    site, inbox = parse_site(site_text()), Inbox()
    with contextlib.closing(BoardHub(site, tmp_path, inbox)) as hub, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.settimeout(30)
        udp.connect(("127.0.0.1", site.boards[0].host_port))
        caller = Initiator("rack1", bytes.fromhex(keys.read_keys(tmp_path)["rack1"].secret))

        def call(**changes):
            udp.send(sent := caller.call(protocol.REPORT, report(**changes)))
            return sent, caller.hear(Message(udp.recv(2000)), schemas.POWER)

        call()
        yield types.SimpleNamespace(hub=hub, site=site, inbox=inbox, udp=udp, call=call, caller=caller)


def test_a_host_whose_control_is_not_turning_leaves_the_board_to_itself(hub):
    assert hub.call()[1]["guest"]
    hub.hub.follow(STATUS, False)
    assert "guest" not in hub.call()[1]
    assert until(lambda: hub.inbox) == [{"office": 432.1}]


def test_an_order_goes_out_at_once_but_none_in_a_dry_run(hub):
    hub.hub.follow(STATUS, False)
    hub.call()
    hub.hub.wake("pc1")
    assert hub.caller.hear(Message(hub.udp.recv(2000)), schemas.POWER)["orders"] == "+."
    hub.hub.follow(STATUS, True)
    hub.hub.wake("pc2")
    power = hub.call()[1]
    assert "orders" not in power
    assert power["table"] == build_tables(hub.site, still=True)["rack1"].digest


def test_forged_replayed_and_random_codes_are_refused_and_counted(hub):
    hub.hub.follow(STATUS, False)
    sent, chance = hub.call()[0], random.Random(2)
    forged = Initiator("rack1", KEY).call(protocol.REPORT, report(meters=[[TAG, 100_001, 0, "", 0]]))
    for data in (sent, sent, forged, b"WH\x02" + sent[3:], sent[:40], *(chance.randbytes(n) for n in range(50))):
        hub.udp.send(data)
    counts = {"malformed": 1, "version": 1, "stranger": 0, "forged": 1, "replayed": 2}
    until(lambda: hub.hub.boards()[0].detail["refused_by_host"] == counts, "the counts")
    assert hub.inbox == [{"office": 432.1}]


def test_a_revoked_key_is_refused_from_the_next_reload(hub, tmp_path):
    keys.revoke(tmp_path, "rack1")
    hub.hub.prepare(hub.site, contextlib.ExitStack())()
    hub.udp.send(hub.caller.call(protocol.REPORT, report()))
    until(lambda: hub.hub.boards()[0].detail["refusal"] == "forged", "the refusal")


def test_a_port_in_use_is_told(hub, tmp_path):
    with pytest.raises(UserError, match="host_port"):
        BoardHub(hub.site, tmp_path, Inbox())


def test_a_chip_keeps_its_key_until_another_replaces_it(tmp_path):
    waiting = keys.keys_for(tmp_path, ["a"])["a"].secret
    first, revoked = keys.issue(tmp_path, "a", "01", False)
    assert (first.secret, revoked) == (waiting, False)
    for chip in ("02", keys.EMULATED):
        with pytest.raises(UserError, match="chip 01"):
            keys.issue(tmp_path, "a", chip, False)
    second, revoked = keys.issue(tmp_path, "a", "02", True)
    assert (revoked, second.secret == first.secret) == (True, False)
    assert keys.issue(tmp_path, "a", "02", True) == (second, False)
    assert (tmp_path / keys.FILE).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "damaged"), ('{"version": 2}', "upgrade"), ('{"version": 1, "boards": {"a": {"secret": "x"}}}', "damaged")],
)
def test_keys_that_cannot_be_read_are_never_overwritten(tmp_path, text, words):
    (tmp_path / keys.FILE).write_text(text)
    with pytest.raises(UserError, match=words):
        keys.revoke(tmp_path, "b")
    assert (tmp_path / keys.FILE).read_text() == text


def test_a_log_is_bounded_and_keeps_the_newest(tmp_path):
    logs.append(tmp_path, [("a", n, "x" * 200) for n in range(3000)])
    times = [time for time, _ in logs.read(tmp_path, "a")]
    assert 1000 < len(times) < 2500
    assert times == list(range(3000 - len(times), 3000))
