import json

import pytest

from tests.helpers import wattherd
from wattherd.cli.decide import _observation
from wattherd.site import parse_site

SITE = """
[[meters]]
name = "mains"
measures = "building"

[[limits]]
watts = 1000

[[nodes]]
name = "pc1"
idle_watts = 60
full_watts = 80
"""


@pytest.fixture
def decide(tmp_path):
    (tmp_path / "site.toml").write_text(SITE)
    return lambda *lines: wattherd("decide", "--site", tmp_path / "site.toml", input="\n".join(lines) + "\n")


def test_each_line_gets_one_answer_with_its_reason(decide):
    done = decide(
        '{"time": 0, "watts": {}, "nodes": {"pc1": "stopped"}}',
        '{"time": 10, "watts": {"mains": null}}',
        "",
        '{"time": 20, "watts": {"mains": 100}}',
        '{"time": 30, "watts": {"mains": 180}, "nodes": {"pc1": "running"}}',
    )
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(answer["start"], answer["duty"]) for answer in answers] == [
        ([], {}),
        ([], {}),
        (["pc1"], {}),
        ([], {"pc1": 1}),
    ]
    assert "no meter reading" in answers[0]["reason"]
    assert answers[2]["reasons"]["pc1"].startswith("work waits")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("[" * 100_000, "not a JSON object"),
        ('{"time": NaN}', '"time" must be'),
        ('{"time": 5, "watts": {"main": 1}}', 'did you mean "mains"'),
        ('{"time": 5, "nodes": {"pc1": "on"}}', '"running" or "stopped"'),
        ('{"time": 5, "energy_wh": 7}', '"energy_wh" must be an object'),
        ('{"time": 5, "energy_wh": {"main": 1}}', 'did you mean "mains"'),
    ],
    ids=["nested", "time", "meter", "state", "counters", "counter"],
)
def test_a_bad_line_is_refused_with_its_number(decide, line, cause):
    done = decide('{"time": 0}', line)
    assert done.returncode == 2
    assert "line 2" in done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize(("counter", "taken"), [("812", {"mains": 812}), ("null", {}), ("NaN", {}), ('"off"', {})])
def test_an_energy_counter_is_passed_on_and_a_faulty_one_costs_no_reading(counter, taken):
    line = f'{{"time": 5, "watts": {{"mains": 100}}, "energy_wh": {{"mains": {counter}}}}}'
    seen = _observation(line.encode(), parse_site(SITE), {"mains"})
    assert (seen.watts, seen.energy_wh) == ({"mains": 100}, taken)
