"""Who may do what with a job."""

import base64
import pickle
import threading

import pytest

from wattherd.client.http import Client, HostRefused
from wattherd.web.api import jobs


@pytest.fixture
def people(rig, tokens):
    return {name: Client(rig.url, token) for name, token in tokens.items()}


@pytest.fixture
def adas_job(people):
    id = people["ada"].post("/api/jobs", {"command": ["sleep", "600"]})["id"]
    yield id
    people["ada"].post(f"/api/jobs/{id}/cancel")


def refusal(request, *arguments):
    with pytest.raises(HostRefused) as refused:
        request(*arguments)
    return refused.value.status


def test_others_see_that_a_job_exists_and_can_touch_nothing(people, adas_job):
    path = f"/api/jobs/{adas_job}"
    for other in (people["bob"], people["vera"]):
        shown = [other.get(path), other.get("/api/jobs")["jobs"][0], other.get(f"{path}/tasks")["jobs"][0]]
        assert [(job["owner"], job["command"]) for job in shown] == [("ada", [])] * 3
        assert {refusal(other.get, f"{path}/{part}") for part in ("log", "outputs", "result")} == {403}
        assert refusal(other.post, f"{path}/cancel") == 403
        assert refusal(other.post, "/api/jobs/cancel", {"ids": [adas_job]}) == 403
        assert refusal(other.post, "/api/jobs/results", {"seen": {adas_job: 0}}) == 403
        assert other.get("/api/jobs", {"mine": "true"})["jobs"] == []
    assert people["ada"].get(path)["state"] in ("waiting", "running")


def test_a_manager_may_cancel_any_job_but_gets_nobodys_pickles(people, adas_job):
    assert people["host"].post(f"/api/jobs/{adas_job}/cancel")["state"] == "cancelled"
    assert refusal(people["host"].get, f"/api/jobs/{adas_job}/result") == 403


def test_nobody_submits_as_another_and_a_viewer_not_at_all(people):
    assert refusal(people["bob"].post, "/api/jobs", {"command": ["true"], "owner": "ada"}) == 400
    assert refusal(people["vera"].post, "/api/jobs", {"command": ["true"]}) == 403


def test_a_submission_that_is_sent_twice_makes_one_job(people):
    first, second = (people["ada"].post("/api/jobs", {"command": ["true"], "key": "once"}) for _ in range(2))
    assert first == second


def test_a_pickle_is_opened_only_on_a_node(people, tmp_path):
    class Telltale:
        def __reduce__(self):
            return eval, ("lambda: __import__('os').environ['WATTHERD_NODE']",)

    function = {"function": base64.b64encode(pickle.dumps(Telltale())).decode()}
    function["arguments"] = base64.b64encode(pickle.dumps(((), {}))).decode()
    (id,) = people["ada"].post("/api/jobs/calls", {"python": "", "functions": [function]})["ids"]
    (result,) = people["ada"].post("/api/jobs/results", {"seen": {id: 0}, "wait": 20})["results"]
    assert pickle.loads(base64.b64decode(result["value"]))[0] in ("pc1", "pc2")


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/abc", None, 404),
        ("GET", "/" + "9" * 30, None, 404),
        ("GET", "/999999/log", None, 404),
        ("GET", "?state=sleeping", None, 400),
        ("GET", "?limit=0", None, 400),
        ("POST", "", {"command": []}, 400),
        ("POST", "", {"command": "true"}, 400),
        ("POST", "", {"command": ["true"], "cores": 10**30}, 400),
        ("POST", "", {"command": ["true"], "outputs": ["../x"]}, 400),
        ("POST", "", {"command": ["true"], "inputs": [{"name": "a", "key": "../../token"}]}, 400),
        ("POST", "/calls", {"python": "3.11", "functions": [{"function": "?"}]}, 400),
    ],
)
def test_bad_requests_are_refused(people, method, path, body, status):
    assert refusal(people["ada"].call, method, f"/api/jobs{path}", body) == status


def test_a_request_does_not_wait_when_too_many_others_are_waiting():
    slots = threading.BoundedSemaphore(1)
    with jobs.long_poll(999, slots) as first, jobs.long_poll(5, slots) as second:
        assert (first, second) == (jobs.MAX_WAIT_SECONDS, 0)
    with jobs.long_poll(5, slots) as third:
        assert third == 5
