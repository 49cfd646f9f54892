"""The protocol, and a board that is sent what it must refuse."""

import json
import random

from world import HOST, KEY, World, raises, running, table

from wattherd_firmware import protocol, storage
from wattherd_firmware.protocol import Initiator, Message, Refused, Responder
from wattherd_firmware.table import read_table

MALFORMED, VERSION, STRANGER, FORGED, REPLAYED = range(5)


def test_hmac_gives_the_vectors_of_rfc_4231():
    first = "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7"
    second = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
    assert protocol.hmac(b"\x0b" * 20, b"Hi There").hex() == first
    assert protocol.hmac(b"Jefe", b"what do ya want for nothing?").hex() == second


def meet(caller, answerer):
    """Returns the first call that was believed."""
    message = Message(caller.call(protocol.TIME, {}))
    assert not answerer.admit(message)
    caller.hear(Message(answerer.greeting(message, protocol.POWER, {})), {})
    message = Message(caller.call(protocol.REPORT, {}))
    assert answerer.admit(message)
    return message


def test_a_call_is_believed_once_whoever_reboots():
    host = Responder("b", KEY)
    old = meet(Initiator("b", KEY), host)
    assert raises(Refused, host.admit, old).args == ("replayed",)
    meet(Initiator("b", KEY), host)
    assert raises(Refused, host.admit, old).args == ("replayed",)
    assert not Responder("b", KEY).admit(old)
    for _ in range(20):
        meet(Initiator("b", KEY), host)
    assert not host.admit(old)


def test_an_answer_that_is_overtaken_or_held_back_is_refused():
    board, host = Initiator("b", KEY), Responder("b", KEY)
    meet(board, host)
    first, second, third = [Message(host.answer(protocol.POWER, {})) for _ in range(3)]
    board.hear(second, {})
    raises(Refused, board.hear, first, {})
    for _ in range(protocol.WINDOW):
        board.call(protocol.REPORT, {})
    raises(Refused, board.hear, third, {})


def recorded_stop_order(world):
    """The host's code that says to stop every node. The board never gets it."""
    return world.host.link.answer(
        protocol.POWER, {"time": 1, "table": storage.digest(world.host.text), "orders": "---"}
    )


def test_every_changed_bit_is_refused_and_counted():
    world = running()
    order = recorded_stop_order(world)
    for n in range(len(order) * 8):
        changed = bytearray(order)
        changed[n // 8] ^= 1 << n % 8
        world.board.hear(bytes(changed), HOST)
    assert sum(world.board.refused) == len(order) * 8
    assert world.board.refused[VERSION] == 8
    assert world.board.refused[FORGED] > 100 * 8
    assert world.states() == "rrr"
    world.board.hear(order, HOST)
    assert world.states() == "ddd"


def test_replays_are_refused_and_counted_across_a_reboot():
    world = running()
    world.tap = []
    world.order("---", 12)
    tapped, world.tap = world.tap, None
    world.order("++.", 12)
    for reboots in range(2):
        before = world.board.refused[REPLAYED]
        for data, sender in tapped:
            world.board.hear(data, sender)
        from_host = sum(sender == HOST for _, sender in tapped)
        assert world.board.refused[REPLAYED] - before == (from_host if reboots else len(tapped))
        assert world.states() == "rrs"
        world.boot()
        world.run(8)


def test_a_node_can_speak_neither_for_another_nor_for_the_host():
    world = World().run(8)
    key = protocol.node_key(KEY, "pc0")
    world.board.hear(Initiator("pc1", key).call(protocol.BOOT, {"stopping": False, "failed": False}), "pc0")
    world.host.link.key = key
    world.board.hear(recorded_stop_order(world), HOST)
    world.board.hear(Initiator("pc9", key).call(protocol.BOOT, {}), "pc0")
    assert world.board.refused == [0, 0, 1, 2, 0]
    assert world.states() == "sss"


def noise(most):
    return bytes(random.getrandbits(8) for _ in range(random.randint(0, most)))


def test_random_and_truncated_datagrams_do_nothing():
    world = running()
    order = recorded_stop_order(world)
    boot = world.nodes[0].caller.call(protocol.BOOT, {"stopping": True, "failed": False})
    sent = 0
    for whole in (order, boot):
        for cut in range(len(whole)):
            for data in (whole[:cut], whole[cut + 1 :], whole[:cut] + noise(100), whole + b"\0" + noise(9)):
                if data != whole:
                    world.board.hear(data, HOST)
                    sent += 1
    for _ in range(2000):
        world.board.hear(
            random.choice((b"", b"WH", b"WH\x01", order[:10])) + noise(random.choice((8, 200, 1500))), HOST
        )
    assert sum(world.board.refused) == sent + 2000
    assert world.run(5).states() == "rrr"


def junk(depth=0):
    leaves = (None, True, -1, 0, 7, 70_000, 1 << 70, 1.5, "", "x", "\u00e9\u00e9", [], {})
    kind = random.randint(0, 5 if depth < 2 else 3)
    return [junk(depth + 1) for _ in range(random.randint(1, 3))] if kind > 3 else random.choice(leaves)


def spoil(value):
    """Replace one thing somewhere in parsed JSON."""
    if not isinstance(value, (list, dict)) or not value or random.random() < 0.1:
        return junk()
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = spoil(value[key])
    return value


def test_sealed_nonsense_does_nothing():
    world = running()
    for _ in range(1500):
        body = {"time": 1, "table": "x", "orders": "---", "part": [9, 0, "x"], "kept": [7, 1], "log": 1, "guest": False}
        world.board.hear(world.host.link.answer(protocol.POWER, spoil(body)), HOST)
    assert world.board.refused[MALFORMED] > 1000
    assert world.run(5).states() == "rrr"


def test_no_table_crashes_the_board():
    world, taken = running(), 0
    whole = table()
    for cut in range(len(whole)):
        raises(Refused, read_table, whole[:cut])
    for _ in range(600):
        world.host.text = json.dumps(spoil(json.loads(whole))).replace("\u00e9", "\\u00e9")
        world.run(2.5, 250)
        taken += world.host.report["table"] == storage.digest(world.host.text)
    assert 10 < taken < 300
    world.host.text = whole
    report = world.run(30).host.report
    assert (report["table"], report["meters"][0][2:4]) == (storage.digest(whole), [1000, ""])


def test_a_stored_file_that_is_cut_or_changed_is_never_believed():
    whole = storage.wrap(table())
    for cut in range(len(whole)):
        raises(storage.DamagedFile, storage.unwrap, whole[:cut])
        raises(storage.DamagedFile, storage.unwrap, whole[:cut] + bytes([whole[cut] ^ 1 << cut % 8]) + whole[cut + 1 :])
        raises(storage.DamagedFile, storage.unwrap, noise(40))
    assert "newer" in str(raises(storage.DamagedFile, storage.unwrap, whole.replace(b"wattherd 1", b"wattherd 2")))
