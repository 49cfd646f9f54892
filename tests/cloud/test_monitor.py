"""The agent's watch, against a metadata service on loopback."""

import contextlib

import pytest

from tests.cloud.metadata import MetadataService
from wattherd_scheduler.system.spot import MetadataClient


@pytest.fixture
def service():
    with contextlib.closing(MetadataService()) as service:
        yield service


def test_it_hears_the_advice_and_then_the_notice(service, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    watch = MetadataClient(service.url)
    assert watch.look() == {"at_risk": False}
    service.advise_rebalance()
    assert watch.look() == {"at_risk": True}
    service.give_notice(100)
    assert 0 < watch.look()["seconds_left"] <= 100
    assert len(service.tokens) == 1


def test_a_401_brings_a_new_token_and_is_never_taken_for_no_notice(service):
    watch = MetadataClient(service.url)
    watch.look()
    service.tokens.clear()
    service.give_notice()
    assert "seconds_left" in watch.look()
    service.honours_tokens = False
    assert "401" in watch.look()["trouble"]
    service.honours_tokens = True
    assert "seconds_left" in watch.look()


@pytest.mark.parametrize("text", ["{}", "[1]", "<html>", '{"action": "stop", "time": "soon"}'])
def test_a_notice_that_cannot_be_read_is_a_notice_still(service, text):
    service.answers["spot/instance-action"] = text
    assert MetadataClient(service.url).look() == {"seconds_left": 60}
