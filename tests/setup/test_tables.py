"""What `node add` makes of a machine, and how the site file is edited."""

import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from wattherd.cli import wattherd
from wattherd.errors import UserError
from wattherd.setup.proposal import AddOptions, SurveyedMachine, propose
from wattherd.setup.starter import parse_unfinished, starter_text
from wattherd.setup.tables import with_nodes, without_nodes
from wattherd.site import parse_site, read_site
from wattherd_scheduler.system.inventory import Inventory

DESKTOP = Inventory(
    *("pc", "3.11.2", "x86_64", "Core i5", 65.0, 4, 15.52, [], "eno1", None, "10.0.0.0/24", "off"),
    *(True, True, False, ["another machine"]),
)
STARTER = starter_text(None, "UTC", None, None)


def proposal(number, options=AddOptions(), **facts):  # noqa: B008
    inventory = DESKTOP._replace(**{"mac": f"02:00:00:00:00:{number:02}", **facts})
    return propose(
        SurveyedMachine(f"pc{number}", f"10.0.0.{number}", "10.0.0.200", inventory), options, ["the host"], 1.0
    )


def test_alike_machines_share_a_table_and_each_keeps_its_own_address():
    machines = [proposal(10), proposal(2, memory_gb=15.61), proposal(3, gpus=[("A40", 300.0)] * 2), proposal(1)]
    text = with_nodes(STARTER, [each.entry for each in machines])
    site = parse_site(text)
    assert [group.names for group in site.groups] == [("pc1", "pc2", "pc10"), ("pc3",)]
    assert all((node.address[7:], int(node.mac[-2:])) == (n[2:], int(n[2:])) for n, node in site.nodes.items())
    assert (site.groups[0].memory_gb, site.groups[1].full_watts - site.groups[0].full_watts) == (15.5, 600)
    assert "Core i5, 2 × A40. The watts and times were guessed" in text
    assert set(STARTER.partition("# Rough watts")[0].splitlines()) <= set(text.splitlines())


@pytest.mark.parametrize(
    ("facts", "options", "cause"),
    [
        ({}, {}, None),
        ({"wake_on_lan": "unsupported"}, {}, "cannot wake it"),
        ({"mac": None}, {}, "cannot wake it"),
        ({"wake_on_lan": "unsupported"}, {"keys": {"on_command": "plug on"}}, None),
        ({}, {"wake_on_lan": False}, "Wake-on-LAN is off"),
        ({"network": "10.0.1.0/24"}, {}, "do not reach"),
        ({"network": "10.0.1.0/24"}, {"keys": {"wake_broadcast": "10.0.1.255"}}, None),
        ({"marks": ["the host"]}, {}, "The host runs on it"),
        ({"is_root": False}, {"user": "ann"}, "Only root"),
    ],
)
def test_a_machine_that_could_not_be_woken_is_never_switched_off(facts, options, cause):
    made = proposal(1, AddOptions(**options), **facts)
    assert made.entry.keys.get("always_on", False) == bool(cause)
    assert (cause or "guessed") in made.entry.remark
    assert not (cause and made.enables_wake_on_lan)


def test_removing_nodes_keeps_the_others_addresses_and_mends_the_tables_that_name_them():
    text = with_nodes(STARTER, [proposal(n, cores=4 + n // 4).entry for n in (1, 2, 3, 4)])
    text += '\n[[boards]]\nname = "rack"\nnodes = "pc[2,4]"\n'
    text += '[[meters]]\nname = "plug"\nmeasures = "nodes"\nnodes = "pc[1-2]"'
    site = parse_site(text)
    after = parse_site(left := without_nodes(text, site, ["pc2", "pc4"]))
    assert [node[2:] for node in after.nodes.values()] == [site.nodes[name][2:] for name in ("pc1", "pc3")]
    assert (after.meters[1].nodes, after.boards[0].nodes, left.count("Found by")) == (("pc1",), (), 1)
    with pytest.raises(UserError, match="would stand for every node"):
        without_nodes(text, site, ["pc1", "pc2"])
    empty = without_nodes(text, site, list(site.nodes))
    assert "nodes" not in tomllib.loads(empty)
    assert parse_unfinished(empty, Path("site.toml")).limits == site.limits
    assert list(parse_site(with_nodes(empty, [proposal(7).entry])).nodes) == ["pc7"]


def test_nodes_that_someone_has_edited_or_written_inline_stay():
    inline = 'nodes = [{ name = "old", idle_watts = 1, full_watts = 2 }]\n' + STARTER.partition("# Rough watts")[0]
    for text, first in ((STARTER.replace("cores = 4", "cores = 6"), "pc01"), (inline, "old")):
        nodes = parse_site(with_nodes(text, [proposal(1).entry])).nodes
        assert (first in nodes, nodes["pc1"].group.accounts) == (True, {"*": "wattherd-jobs"})


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--limit", "6"], '--limit "6" needs its unit'),
        (["--window", "7"], "--window must divide the day"),
        (["--window", "nan"], "--window must"),
        (["--timezone", "Paris"], 'did you mean "Europe/Paris"'),
    ],
)
def test_init_refuses_a_bad_flag_and_writes_nothing(tmp_path, flags, words):
    result = CliRunner().invoke(wattherd, ["init", "--site", str(tmp_path / "site.toml"), *flags])
    assert words in str(result.exception)
    assert list(tmp_path.iterdir()) == []


def test_init_writes_what_its_flags_say(tmp_path):
    flags = ["--limit", "12,5 kW", "--window", "15", "--name", 'Büro "2"', "--timezone", "Asia/Tokyo"]
    assert CliRunner().invoke(wattherd, ["init", "--site", str(tmp_path / "site.toml"), *flags]).exit_code == 0
    site = read_site(tmp_path / "site.toml")
    assert (site.limits[0].watts, site.limits[0].window_minutes) == (12500, 15)
    assert (site.settings.name, site.settings.timezone) == ('Büro "2"', "Asia/Tokyo")
