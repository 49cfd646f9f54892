"""Orders, the nodes' states, and the bands that a board holds alone."""

from world import World, running, table

from wattherd_firmware import protocol, storage


def test_a_node_goes_from_stopped_through_pending_to_running_and_back():
    world = World().run(8)
    assert world.host.kinds == {protocol.TIME, protocol.REPORT}
    assert world.host.report["nodes"] == "sss"
    world.order(".+.", 2)
    assert world.host.report["nodes"] == "sus"
    assert world.run(6).host.report["nodes"] == "srs"
    world.order(".-.", 2)
    assert world.host.report["nodes"] == "sds"
    assert world.run(7).host.report["nodes"] == "sss"
    assert [node.starts for node in world.nodes] == [0, 1, 0]
    assert not world.on()


def test_loss_duplicates_and_reordering_are_harmless():
    world = World(loss=0.2).run(15)
    world.host.record(world.now, 490)
    for _ in range(10):
        world.order("+++", 25)
        assert (world.states(), world.on()) == ("rrr", 3)
        world.order("---", 25)
        assert (world.states(), world.on()) == ("sss", 0)
    assert [node.starts for node in world.nodes] == [10, 10, 10]
    assert set(world.host.readings) == {1000}


def test_a_full_board_wakes_and_stops_all_its_nodes_at_once():
    world = World(nodes=64).run(10)
    world.host.orders = "+" * 64
    assert world.run(20, 10).states() == "r" * 64
    world.host.orders = "-" * 64
    assert world.run(25, 10).states() == "s" * 64
    assert not world.on()


def test_a_node_that_does_not_wake_is_reported_and_can_be_tried_again():
    world = World().run(8)
    world.nodes[0].deaf = True
    world.order("+..", 2)
    assert world.run(50).states() == "nss"
    assert world.said("pc0 did not wake")
    world.nodes[0].deaf = False
    world.order("+..", 10)
    assert world.states() == "rss"


def test_a_node_that_loses_power_is_stopped():
    world = running()
    world.nodes[2].caller = None
    assert world.run(17).states() == "rrs"


def test_the_bands_are_left_to_the_host_while_it_answers():
    world = running()
    world.meter.watts = 5000
    assert world.run(120).on() == 3


def test_alone_it_sheds_by_the_bands_and_wakes_none():
    world = running()
    world.host.up = False
    assert world.run(28).on() == 3
    for watts, states in ((600, "rrs"), (601, "rss"), (900, "rss"), (901, "sss"), (0, "sss")):
        world.meter.watts = watts
        assert world.run(60).states() == states


def test_one_high_reading_or_one_failed_read_sheds_nothing():
    world = running(nodes=2)
    world.host.up = False
    world.run(40)
    for watts in (5000, None):
        world.meter.watts = watts
        world.run(1)
        world.meter.watts = 100
        assert world.run(20).on() == 2


def test_a_silent_meter_is_not_zero_watts():
    world = running()
    world.host.up, world.meter.watts = False, None
    assert world.run(60).states() == "rss"


def test_a_board_that_cannot_see_the_office_keeps_its_safe_count():
    world = running(text=table(meters=[], rule={"meters": [], "bands": [], "safe": 2}))
    world.host.up = False
    assert world.run(60).states() == "rrs"


def test_the_nodes_own_draw_is_not_counted_as_the_offices():
    world = running(nodes=2, text=table(2, rule={"less": [0, 1], "busy": True}))
    world.host.up, world.meter.watts = False, 600 + 200
    assert world.run(60).on() == 2
    world.meter.watts += 1
    assert world.run(10).on() == 1


def test_another_is_shed_for_a_node_that_will_not_stop():
    world = running()
    world.host.up, world.nodes[2].stubborn = False, True
    assert world.run(60).states() == "rsf"


def test_a_dry_run_never_switches():
    world = running(text=table(still=True))
    world.host.up, world.meter.watts = False, 5000
    assert world.run(120).on() == 3


def test_after_a_reboot_with_no_host_it_holds_the_stored_table():
    world = running()
    world.host.up, world.meter.watts = False, 700
    world.boot()
    assert world.run(60).states() == "rss"


def test_a_damaged_table_is_set_aside_and_fetched_again():
    world = running()
    with open(storage.TABLE_FILE, "wb") as file:
        file.write(b"wattherd 1 00\n{")
    world.boot()
    assert world.said("cannot be read")
    assert world.run(10).states() == "rrr"
    assert storage.load(storage.TABLE_FILE) == world.host.text
    with open(storage.TABLE_FILE + ".bad", "rb") as file:
        assert file.read().endswith(b"{")


def test_with_no_host_at_all_it_wakes_too():
    world = World(host=None)
    for watts, on in ((100, 2), (700, 1), (1000, 0), (700, 1), (100, 2)):
        world.meter.watts = watts
        assert world.run(90).on() == on
    assert not world.host.kinds


def test_with_no_host_it_keeps_to_the_budget_of_starts():
    world = World(host=None, nodes=1, text=table(1, sample=10_000))
    for _ in range(24 * 3):
        for watts in (100, 1000):
            world.meter.watts = watts
            world.run(600, 500)
    assert 10 <= world.nodes[0].starts <= 12


def test_the_host_gets_every_reading_that_it_missed():
    world = World().run(5)
    world.host.up = False
    world.host.record(world.now, 600)
    for watts in range(600):
        world.meter.watts = watts
        world.run(1)
    world.host.up, world.host.link = True, protocol.Responder("rack1", world.host.link.key)
    world.run(10)
    assert all(world.host.readings[watts] == 10 * watts for watts in range(600))
    assert world.host.report["backlog"] == 0
