"""What `wattherd check` says of cards, processors and governed work."""

from tests.hardware.machine import GPU_IS_LOST, NO_PERMISSION
from tests.host.rig import SITE
from wattherd.nodes import probe_node
from wattherd.site import parse_site
from wattherd_scheduler.hardware.discovery import find_cards
from wattherd_scheduler.hardware.limits import LimitedDevice


def check(keys):
    text = SITE.replace("METER_URL", "http://127.0.0.1:9").replace("full_watts = 120", "full_watts = 2000")
    site = parse_site(f'{text}criu = ""\n{keys}')
    return probe_node(site.nodes["pc1"], site)


def test_cards_are_listed_with_their_ranges_and_left_as_they_are(nvidia):
    finding = check("gpus = 2\ngpu_max_watts = 450")
    assert "1 × NVIDIA A100-SXM4-40GB (40 GB, 100 W to 400 W), 1 × NVIDIA" in finding.summary
    assert finding.notes == ("has its cards limited to 400 W, so gpu_max_watts = 450 is never reached",)
    assert nvidia.limits() == [400, 300]


def test_a_card_that_refuses_or_is_lost_is_named(nvidia):
    nvidia.cards[0].set_error, nvidia.cards[1].error = NO_PERMISSION, GPU_IS_LOST
    finding = check("gpus = 2")
    assert finding.faults[0] == "has 1 working card, and the site file says 2"
    assert finding.faults[1].startswith("cannot use a card: GPU 1 is lost")
    assert finding.notes[0].startswith("is slowed by duty alone, since GPU 0 takes a limit only from root")


def test_the_agents_own_lease_is_no_finding_and_is_not_disturbed(nvidia):
    agent = LimitedDevice(find_cards()[0][0], may_limit=True)
    agent.hold(200, 0)
    assert (check("gpus = 2").notes, nvidia.limits()) == ((), [200, 300])


def test_with_the_switch_off_or_on_a_plain_local_node_nothing_is_written(nvidia):
    limit = nvidia.add_package() / "constraint_0_power_limit_uw"
    written = limit.stat().st_mtime_ns
    check("gpus = 2\npower_limits = false"), check("cpu_max_watts = 100\npower_limits = false"), check("")
    assert ([card.sets for card in nvidia.cards], limit.stat().st_mtime_ns) == ([0, 0], written)


def test_rapl_is_listed_or_named_as_locked(machine):
    zone = machine.add_package()
    assert "processors limited by RAPL from 45 W to 150 W" in check("cpu_max_watts = 100").summary
    (zone / "enabled").write_text("0")
    assert "package-0 has RAPL switched off or locked" in check("cpu_max_watts = 100").notes[0]


def test_governed_work_that_is_not_there_is_named(machine):
    assert check('govern = "/no-such-cgroup"').notes == (
        "cannot govern all that is named: /no-such-cgroup is not running",
    )
