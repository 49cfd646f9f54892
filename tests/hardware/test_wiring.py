"""From the agents' reports to the controller's observations, and from its status to their orders."""

import copy
import math

import pytest

from tests.hardware.lab import GPU_SITE
from wattherd.control import Controller, Observation
from wattherd.control.messages import Hardware, LimitRange, Progress
from wattherd.server.governed import busy_step, with_governed_work
from wattherd.server.hardware import FIRST_REPORT_SECONDS, HardwareFeed, hardware_of, limit_orders
from wattherd.site import SiteError, parse_site
from wattherd_scheduler.api.engine import Demand, Want
from wattherd_scheduler.protocol.framing import Frame, WireError
from wattherd_scheduler.protocol.hardware import CardReport, HardwareReport
from wattherd_scheduler.protocol.messages import parse

CARD = CardReport(0, "A100", 40960, 200.0, 400.0, 1.0, "7", False, "")
REPORT = HardwareReport([CARD, CARD._replace(number=1, watts=100.0)], gpu_range=(100, 400), progress=("7.1", 0.5))
SITE = GPU_SITE.replace("METER_URL", "http://127.0.0.1:9")


def test_a_report_is_told_once_and_a_silent_agent_has_no_hardware():
    feed, empty = HardwareFeed(), Observation(0.0, {}, {})
    first = feed.add_to(empty, ["new", "old"], {"new": REPORT, "off": REPORT}, 0.0)
    assert first.hardware == {"new": Hardware(gpu=LimitRange(100, 400, 2))}
    later = feed.add_to(empty, ["new", "old"], {"new": REPORT}, FIRST_REPORT_SECONDS + 1)
    assert later.hardware == {"old": Hardware()}
    assert first.progress == later.progress == {"new": Progress("7.1", 0.5)}


def running_at(gpu_limit, pace=None):
    site = parse_site(SITE)
    controller = Controller(site)
    controller.decide(Observation(1.8e9, {"office": 0.0}, {"gpu1": "running"}))
    status = controller.status()
    return status._replace(nodes=(status.nodes[0]._replace(gpu_limit=gpu_limit, duty=0.5, pace=pace),))


def test_watts_that_reach_back_before_a_large_change_of_the_limit_are_not_used():
    feed, used = HardwareFeed(), []
    for now, limit in enumerate([200, 200, 205, 300, 300, 300]):
        seen = feed.add_to(Observation(0.0, {}, {}), ["gpu1"], {"gpu1": copy.copy(REPORT)}, now)
        feed.note_state(running_at(limit), {"gpu1": 1.0}, now)
        used.append(seen.gpu_watts.get("gpu1"))
    assert used == [150, None, 150, 150, None, 150]


def test_cards_that_take_no_limit_are_only_read_and_a_lost_one_is_not_even_that():
    assert hardware_of(HardwareReport([CARD])) == Hardware(gpu=LimitRange(400, 400, 1))
    assert hardware_of(HardwareReport([CARD, CARD._replace(watts=None, limit_watts=None)])) == Hardware()


@pytest.mark.parametrize(
    ("report", "ordered", "expected"),
    [
        (REPORT, 250.7, (250, 120, 0.8)),
        (REPORT, None, (400, 120, 0.8)),
        (REPORT, 50, (120, 120, 0.8)),
        (HardwareReport([CARD]), 250, (None, None, 1.0)),
    ],
)
def test_an_order_lies_within_what_the_site_and_the_cards_allow(report, ordered, expected):
    order = limit_orders(parse_site(SITE), running_at(ordered, pace=0.4), {"gpu1": report})["gpu1"]
    assert (order.gpu, order.safe_gpu, order.speed) == expected
    assert (order.safe().gpu, order.safe().speed < 0.5) == (order.safe_gpu, bool(order.gpu))


def test_an_agents_report_is_forced_into_range_or_refused():
    card = [0, "A100", 1, math.inf, -5, 9, "7", False, "", "a later agent's field"]
    report = parse(Frame("hardware", {"cards": [card], "gpu_range": [400, 0]}))
    assert (report.cards[0][3:6], report.gpu_range) == ((0, 0, 1), (1, 400))
    with pytest.raises(WireError):
        parse(Frame("hardware", {"cards": [[0]]}))


def test_governed_work_wakes_its_node_and_never_counts_as_idle():
    loads = {"off": busy_step(None), "waiting": busy_step(0.0), "busy": busy_step(0.73)}
    demand = with_governed_work(Demand(busy={"busy": 0.5}), loads)
    assert (demand.wants, demand.busy) == ((Want(("off",), 1),), {"waiting": 0.1, "busy": 1.0})


def test_a_name_in_govern_that_is_no_unit_is_a_fault_with_examples():
    with pytest.raises(SiteError, match=r'govern has "ollama", which is not a unit such as "ollama\.service"'):
        parse_site(SITE + 'govern = ["ollama"]\n')
