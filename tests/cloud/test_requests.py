"""What the site file and a new job may say of the cloud."""

import json
import re
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tests.cloud.world import HOUR, offer
from tests.helpers import ROOT
from tests.nodes.sites import NODES, site_of
from wattherd.cloud.jobs import CloudJobs, check_feasible
from wattherd.cloud.offers import InstanceType
from wattherd.cloud.state import Cost
from wattherd.site import SiteError
from wattherd.site.pools import Pool
from wattherd_scheduler.api import validation
from wattherd_scheduler.api.jobs import Item, JobError, JobRequest, JobView

POOL = """\
[[pools]]
name = "cloud"
regions = ["eu-west-1"]
types = ["c5.*"]
max_usd_per_day = 5
max_usd_per_month = 50
"""
OFFERS = [offer("spot", 0.3, kind=InstanceType(8, 16384, "aarch64", 1), speed=2.0)]
TASKS = tuple(map(Item, range(340)))


def check(tables=POOL, offers=OFFERS, **fields):
    request = JobRequest("ann", ("true",), **{"cloud": True} | fields)
    check_feasible(request, site_of(NODES + tables), offers if request.cloud else (), now=0.0)


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        (POOL.replace("max_usd_per_day = 5\n", ""), "max_usd_per_day"),
        (POOL.replace("eu-west-1", "eu-west-1a"), 'has "eu-west-1a", which is not a region'),
        (POOL.replace("c5.*", "large"), "not an instance type"),
        (POOL.replace('"cloud"', '"pc"'), "would name an instance pc1"),
        (POOL + POOL, "repeats cloud"),
        (POOL + 'markets = ["ondemand"]', "on-demand"),
        (POOL + 'subnets = { us-east-1a = "subnet-12345678" }', "subnets names us-east-1"),
        (POOL + "lease_seconds = 60", "would shut itself down"),
        (POOL + "max_instance = 2", "max_instances"),
        (POOL + f'setup = "{"x" * 13000}"', "12,000 bytes"),
    ],
)
def test_a_wrong_pool_is_refused_with_its_line(tables, said):
    with pytest.raises(SiteError, match=rf"site.toml:\d+: .*{re.escape(said)}"):
        site_of(NODES + tables)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"tables": ""}, "has no cloud pool"),
        ({"folder": "/home/ann"}, "do not have the folder /home/ann; name its files with --send"),
        ({"folder": "/database", "tables": POOL + 'shared_folders = "/data"'}, "do not have the folder"),
        ({"cores": 9}, "no instance type"),
        ({"node_count": 5}, "--nodes=5: a cloud pool may have at most 4 instances"),
        ({"node_count": 4, "deadline": 6 * HOUR, "expected_seconds": HOUR, "items": TASKS}, "needs 21"),
        ({"resources": {"fpga": 1}}, "no instance type"),
        ({"tables": POOL + "max_usd_per_hour = 0.1"}, "within the pool's caps"),
        ({"deadline": HOUR, "expected_seconds": 2 * HOUR}, "it is 60 min away, and the job needs 62 min"),
        ({"deadline": HOUR, "time_limit": 1.5 * HOUR, "cloud": False}, "with --expect"),
        ({"deadline": 5 * HOUR, "expected_seconds": HOUR, "items": TASKS}, "needs 5.2 h"),
    ],
)
def test_a_job_that_could_not_go_or_be_in_time_is_refused_at_once(given, said):
    with pytest.raises(JobError, match=said):
        check(**given)


@pytest.mark.parametrize(
    "given",
    [
        {"arch": "arm64", "resources": {"gpu": 1}, "cores": 8},
        {"folder": "/data/run", "tables": POOL + 'shared_folders = "/data"'},
        {"deadline": HOUR, "expected_seconds": 1.5 * HOUR},
        {"deadline": 6 * HOUR, "expected_seconds": HOUR, "items": TASKS},
        {"node_count": 4, "cores": 8, "deadline": HOUR, "expected_seconds": 1.5 * HOUR},
        {"cores": 999, "offers": None},
    ],
)
def test_a_job_that_could_is_taken(given):
    assert check(**given) is None


def test_a_request_is_checked_once_and_before_its_cost_is_estimated(monkeypatch):
    checked, real_check = [], validation.check
    monkeypatch.setattr(validation, "check", lambda request: (checked.append(request), real_check(request)))
    cloud = SimpleNamespace(site=site_of(NODES + POOL), offers=lambda: OFFERS)
    jobs = CloudJobs(Mock(submit=validation.check_all), cloud)
    request = JobRequest("ann", ("true",), cloud=True)
    assert jobs.submit([request]) == checked == [request]
    with pytest.raises(JobError, match="cores"):
        jobs.submit([JobRequest("ann", ("true",), cloud=True, cores=0)])


def test_a_job_has_the_same_cost_and_reason_among_its_tasks():
    view = JobView(*[None] * len(JobView._fields))._replace(id="1", state="waiting")
    cloud = SimpleNamespace(cost=lambda id: Cost(0.25, 1.0), why={"1": "cloud1 is starting"})
    jobs = CloudJobs(Mock(get=lambda id: view, tasks=lambda *_: [view]), cloud)
    assert (
        jobs.tasks("1") == [jobs.get("1")] == [view._replace(cost_usd=0.25, saved_usd=0.75, why="cloud1 is starting")]
    )


def test_the_manual_has_every_key_and_its_example_is_sound():
    manual = (ROOT / "docs" / "cloud.md").read_text()
    assert [key for key in Pool.model_fields if f"`{key}`" not in manual] == []
    assert site_of(NODES + re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1]).pools


def test_the_policy_in_the_manual_allows_every_call_that_is_made():
    policy = json.loads(re.search(r"```json\n(.*?)```", (ROOT / "docs" / "cloud.md").read_text(), re.DOTALL)[1])
    allowed = {action.partition(":")[2] for statement in policy["Statement"] for action in statement["Action"]}
    calls = re.findall(
        r"\b(?:run|terminate|describe)_\w+|get_products", (ROOT / "host/wattherd/cloud/ec2.py").read_text()
    )
    assert {call.title().replace("_", "") for call in calls} == allowed - {"CreateTags", "GetParameters"}
