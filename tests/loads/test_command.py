import csv
import dataclasses
import json
from datetime import datetime

import pytest
from click.testing import CliRunner

from tests.helpers import ROOT, SHARED, shared_answers, wattherd
from tests.loads.building import building
from tests.loads.layouts import LAYOUTS
from wattherd.cli.load import load
from wattherd.loads import LoadOptions


def test_what_a_person_sees(tmp_path):
    (file := tmp_path / "export.csv").write_bytes(LAYOUTS["obis_codes"](building()))
    done = wattherd("load", file, "--timezone", "Europe/Berlin")
    assert done.stdout.splitlines()[1:] == [
        "Period   2024-01-20T00:00:00+01:00 to 2024-01-23T00:00:00+01:00 (3 days, 288 intervals)",
        "Energy   394.0 kWh drawn",
        "Peak     11.5 kW, as the mean of one interval",
    ]
    assert "give --stamps start" in done.stderr


def test_a_missing_file_is_named(tmp_path):
    done = wattherd("load", tmp_path / "lost.csv")
    assert (done.returncode, done.stdout) == (2, "")
    assert "lost.csv: cannot be read" in done.stderr


def test_the_page_has_every_flag():
    page = (ROOT / "docs" / "report.md").read_text()
    flags = [field.name.replace("columns", "column") for field in dataclasses.fields(LoadOptions)]
    assert [flag for flag in flags if f"`--{flag} " not in page] == []


@pytest.mark.shared
def test_each_of_three_meters_is_named_and_counted():
    path = SHARED / "data" / "exports-hard" / "three-meters-one-estimated.csv"
    rows = list(csv.DictReader(path.read_text().splitlines()))
    found = json.loads(CliRunner().invoke(load, [str(path), "--timezone", "Europe/London", "--json"]).stdout)
    assert found["kwh"] == pytest.approx(sum(float(row["kWh"]) for row in rows))
    assert all(row["MPR"] in found["warnings"][0] for row in rows)


@pytest.mark.shared
@pytest.mark.parametrize("answer", shared_answers("exports", "exports-hard"), ids=lambda answer: answer["file"])
def test_real_exports(answer):
    arguments = [str(answer["path"]), "--timezone", answer["timezone"], "--json"]
    found = json.loads(CliRunner().invoke(load, arguments).stdout)
    for edge in ("first", "last"):
        assert datetime.fromisoformat(found[edge]) == datetime.fromisoformat(answer[f"{edge}_time"])
    assert found["kwh"] == pytest.approx(float(answer["total_kwh"]), abs=0.001)
    assert found["peak_watts"] == pytest.approx(float(answer["peak_watts"]), abs=1)
