"""The bands that boards are given, and the [[boards]] table."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattherd.boards.rules import derive_rules
from wattherd.boards.tables import build_tables, network_config
from wattherd.site import SiteError, parse_site
from wattherd_firmware.table import read_table

NODES = '[[nodes]]\nname = "pc[1-8]"\noff_watts = 0\nidle_watts = 60\nfull_watts = 100\n'
BOARDS = '[[boards]]\nname = "a"\nnodes = "pc[1-4]"\n[[boards]]\nname = "b"\nnodes = "pc[5-8]"\n'
LIMIT = "[[limits]]\nwatts = 1000\n"
BANDS = "[[bands]]\nup_to_watts = 600\nnodes = 6\n[[bands]]\nup_to_watts = 900\nnodes = 2\n"


def meter(measures="office", board="a", name="m", unit=1):
    wired = f'board = "{board}"\ndriver = "modbus"\nmodel = "sdm120"\nid = {unit}\n' if board else ""
    return f'[[meters]]\nname = "{name}"\nmeasures = "{measures}"\n{wired}'


def rules(*tables, peak=None):
    return derive_rules(parse_site("".join(tables)), peak)


def test_limits_become_bands_for_the_board_that_reads_the_office():
    found = rules(meter(), LIMIT, "[[limits]]\nwatts = 2000\n", NODES, BOARDS)
    assert found["a"][0].bands == ((900, 1), (800, 2), (700, 3), (600, 4))
    assert [(rule.meters, rule.safe) for rule in found["b"]] == [((), 0)]


def test_the_safe_counts_fit_beside_the_offices_peak_and_are_set_aside():
    found = rules("[site]\noffice_max_watts = 550\n", meter(), LIMIT, NODES, BOARDS, peak=100)
    assert (found["a"][0].safe, found["b"][0].safe) == (2, 2)
    assert found["a"][0].bands[0] == (700, 1)
    assert rules(meter(), LIMIT, NODES, BOARDS, peak=550) == found


def test_stated_bands_are_shared_with_a_stated_safe_count():
    found = rules(meter(), BANDS, NODES, BOARDS, "safe_nodes = 1\n")
    assert found["a"][0].bands == ((600, 4), (900, 1))
    assert found["b"][0].safe == 1


def test_a_board_with_only_some_phases_cannot_see_the_office():
    found = rules(meter(), meter(board="b", name="n"), LIMIT, NODES, BOARDS)
    assert not found["a"][0].meters
    assert not found["b"][0].meters


def test_a_building_meter_shows_the_other_nodes_and_the_boards_own_are_taken_off():
    rule = rules(meter("building"), LIMIT, NODES, BOARDS, peak=100)["a"][0]
    assert (rule.less, rule.busy, rule.bands[0]) == (("pc1", "pc2", "pc3", "pc4"), True, (900, 1))


def test_a_circuits_limit_covers_the_nodes_behind_it():
    circuit = '[[limits]]\nwatts = 250\nmeter = "c"\nnodes = "pc[5-7]"\n'
    found = rules(meter(), meter("circuit", "b", "c"), circuit, NODES, BOARDS)
    assert not found["a"]
    assert (found["b"][0].nodes, found["b"][0].bands) == (("pc5", "pc6", "pc7"), ((150, 1), (50, 2), (-50, 3)))


@given(
    st.lists(st.tuples(st.integers(50, 400), st.sampled_from("abh"), st.booleans()), min_size=2, max_size=6),
    st.integers(300, 2500),
    st.integers(0, 1000),
)
def test_whichever_nodes_the_counts_fall_on_the_limit_holds(nodes, limit, peak):
    """Nodes of "h" are the host's own, which stay on when it is gone."""
    text = meter() + f"[[limits]]\nwatts = {limit}\n"
    for n, (full, _, always) in enumerate(nodes):
        text += f'[[nodes]]\nname = "n{n}"\noff_watts = 3\nidle_watts = 40\nfull_watts = {full}\n'
        text += f"always_on = {json.dumps(always)}\n"
    for board in "ab":
        own = [f"n{n}" for n, node in enumerate(nodes) if node[1] == board]
        text += f'[[boards]]\nname = "{board}"\n' + (f"nodes = {json.dumps(own)}\n" if own else "")
    site = parse_site(text)
    found = list(itertools.chain(*derive_rules(site, peak).values()))
    for office, meter_works in itertools.product((0, peak // 2, peak), (True, False)):
        off = []
        for rule in found:
            by_bands = max((count for up_to, count in rule.bands if office <= up_to), default=0)
            count = by_bands if rule.meters and meter_works else rule.safe
            off += sorted(rule.nodes, key=lambda name: -site.nodes[name].group.full_watts)[count:]
        draw = sum(3 if name in off else node.group.full_watts for name, node in site.nodes.items())
        assert office + draw <= limit or len(off) == sum(len(rule.nodes) for rule in found)


def test_the_firmware_reads_the_largest_table_and_sheds_low_priority_first():
    macs = json.dumps([f"02:00:00:00:00:{n:02x}" for n in range(63)])
    text = "".join(meter(name=f"m{n}", unit=n + 1) for n in range(8)) + LIMIT + BANDS
    text += '[[nodes]]\nname = "spare"\nidle_watts = 1\nfull_watts = 2\nlow_priority = true\n'
    text += f'[[nodes]]\nname = "compute-node-[01-63]"\nidle_watts = 60\nfull_watts = 100\nmac = {macs}\n'
    board_table = build_tables(parse_site(text + '[[boards]]\nname = "a"\nnodes = "spare,compute-node-[01-63]"\n'))["a"]
    assert board_table.fits
    assert read_table(board_table.text)["nodes"][-1][0] == "spare"
    assert board_table.errors == ("it cannot wake spare without a MAC address; add mac = […] to [[nodes]]",)


def test_a_fixed_address_is_given_with_its_mask():
    site = parse_site(meter() + NODES + BOARDS + 'address = "10.1.2.3/22"\ngateway = "10.1.0.1"\nhost = "10.9.9.9"\n')
    config = network_config(site.boards[1])
    assert (config["address"], config["host"]) == (["10.1.2.3", "255.255.252.0", "10.1.0.1"], ["10.9.9.9", 7411])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('address = "10.1.2.3"', "192.168.1.50/24"),
        ('host = "lab.example"', "looks up no names"),
        ('gateway = "10.1.2.1"', "add address"),
        ('address = "10.1.2.3/24"\ngateway = "10.1.3.1"', "outside the board's network"),
        ('address = "10.1.2.3/24"\nhost = "10.1.3.1"', "gateway is missing"),
        ("safe_nodes = 5", "at most 4"),
        ('standalone = true\nhost = "10.1.2.1"', "cannot be given for a standalone board"),
    ],
)
def test_a_wrong_key_is_told_with_its_cure(keys, words):
    with pytest.raises(SiteError, match=words):
        parse_site(meter() + NODES + BOARDS + keys)
