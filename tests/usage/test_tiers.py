"""Tiers on the page: who is offered which, and who decides."""

import pytest

from tests.web.standin import Web


@pytest.fixture
def web(tmp_path):
    made = Web(tmp_path)
    made.asked, queue = [], made.host.jobs
    submit = queue.submit
    queue.submit = lambda requests: made.asked.append(requests[0].tier) or submit(requests)
    queue.update = lambda id, changes: made.asked.append(changes["tier"]) or queue.get(id)
    return made


def test_the_top_tier_is_offered_and_accepted_once_a_manager_allows_it(web):
    ada, manager, top = web.as_("user", "ada"), web.as_("manager"), {"command": "true", "tier": "slowed-last"}
    assert 'value="slowed-last"' not in ada.get("/jobs").text
    assert ada.post("/jobs", top).status_code == 403
    assert ada.post("/users/ada/tier", {"tier": "slowed-last"}).status_code == 403
    ada.post("/jobs", {"command": "true", "tier": "slowed-first"})
    assert ada.post("/jobs/1/tier", {"tier": "slowed-last"}).status_code == 403
    assert "is now slowed last" in manager.post("/users/ada/tier", {"tier": "slowed-last"}).text
    assert web.host.notes[-1] == ("manager", "made slowed-last the highest tier of ada")
    assert 'value="slowed-last"' in ada.get("/jobs").text
    assert "is now slowed last" in ada.post("/jobs/1/tier", {"tier": "slowed-last"}).text
    ada.post("/jobs", top)
    assert web.asked == ["slowed-first", "slowed-last", "slowed-last"]
    web.accounts.remove("ada")
    assert not web.accounts.add("ada", "user").top_tier


def test_a_qos_with_a_tiers_name_sets_it_unless_a_tier_is_given(web):
    ada = web.as_("user", "ada")
    for options in ({"qos": "slowed-first"}, {"qos": "high"}, {"qos": "slowed-last", "tier": "normal"}):
        assert ada.api("POST", "/api/jobs", {"command": ["true"], **options}).status_code == 201
    assert web.asked == ["slowed-first", "normal", "normal"]
    assert "slowed-first" in ada.api("POST", "/api/jobs", {"command": ["true"], "tier": "low"}).json["error"]
