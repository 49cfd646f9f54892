"""`cloud advise` from files, and the model of cost behind it."""

import json
import random
import statistics

import pytest
from click.testing import CliRunner

from tests.cloud.world import HOUR, offer
from tests.helpers import SHARED
from wattherd.cli.cloud import advise
from wattherd.cloud.estimates import JobTimes, estimate
from wattherd.cloud.prices import read_prices
from wattherd.errors import UserError

PRICES = """\
region,zone,instance_type,vcpus,memory_gib,arch,on_demand_usd_per_hour,spot_usd_per_hour,revocations_per_hour
eu-west-1,eu-west-1a,c5.xlarge,4,8,x86_64,0.2,0.08,0.01
eu-west-1,eu-west-1b,c5.xlarge,4,8,x86_64,0.2,0.09,0.01
us-east-1,us-east-1a,c5.xlarge,4,8,x86_64,0.17,0.05,1
us-east-1,us-east-1a,c6g.xlarge,4,8,arm64,0.136,0.06,0.01
us-east-1,us-east-1a,c5.large,2,4,x86_64,0.085,0.01,0.01
us-east-1,us-east-1a,t3.xlarge,4,16,x86_64,0.16,0.01,0.01
"""


@pytest.fixture
def prices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WATTHERD_SITE", raising=False)
    (tmp_path / "prices.csv").write_text(PRICES)
    return tmp_path / "prices.csv"


def run(*words):
    return CliRunner().invoke(advise, list(map(str, words)), catch_exceptions=False).stdout


def choices(*words):
    return [(one["type"], one["region"], one["market"]) for one in json.loads(run("--json", *words))["choices"]]


def test_the_three_cheapest_are_ranked_by_the_whole_job(prices):
    job = ("--prices", prices, "-c", 4, "-t", "6h")
    risky, arm, calm = (
        ("c5.xlarge", "us-east-1", "spot"),
        ("c6g.xlarge", "us-east-1", "spot"),
        ("c5.xlarge", "eu-west-1", "spot"),
    )
    assert choices(*job) == [risky, arm, calm]
    assert choices(*job, "--checkpoint-cost", "3m") == [arm, risky, calm]
    assert choices(*job, "--no-checkpoint") == [arm, calm, ("c6g.xlarge", "us-east-1", "on-demand")]
    assert choices(*job, "--speed", "c6g.*=0.5")[:2] == [risky, calm]
    assert choices(*job, "--arch", "arm64", "--top", 1) == [arm]
    assert choices(*job, "--type", "t3.*")[0][0] == "t3.xlarge"
    assert run(*job, "--region", "eu-west-1").splitlines()[1].split()[-2:] == ["$0.49", "60%"]


def test_the_sites_pools_bound_the_choice(prices):
    site = '[[meters]]\nname = "m"\nmeasures = "building"\n[[nodes]]\nname = "a"\nidle_watts = 1\nfull_watts = 2\n'
    pool = '[[pools]]\nname = "c"\nregions = "eu-west-1"\ntypes = "c5.*"\nmax_usd_per_day = 1\nmax_usd_per_month = 9\n'
    prices.with_name("site.toml").write_text(site + pool)
    assert {region for _, region, _ in choices("--prices", prices)} == {"eu-west-1"}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("-c", 64), "has what the job needs"),
        (("--region", "Ireland"), "--region has"),
        (("--region", "ap-south-1"), "no price is known"),
        (("--revocations", -1), "--revocations"),
        (("--speed", "c5.large=0"), "--speed"),
    ],
)
def test_a_question_with_no_answer_is_refused_with_the_cure(prices, words, said):
    with pytest.raises(UserError, match=said):
        run("--prices", prices, *words)


@pytest.mark.parametrize(
    "saved",
    [
        PRICES.encode("utf-16"),
        PRICES.replace("\n", "\r\n").encode("utf-8-sig"),
        PRICES.replace("\n", "\r").encode(),
        ("sep=;\n" + PRICES.replace(",", ";").replace("0.", "0,")).encode(),
        PRICES.replace(",", "\t").upper().encode(),
        (PRICES + "\n,,,\n" + PRICES).encode(),
    ],
)
def test_a_price_file_is_read_however_it_was_saved(prices, saved):
    expected = read_prices([prices])
    prices.write_bytes(saved)
    assert read_prices([prices]) == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "line 1: is not the header"),
        (PRICES.splitlines()[0], "has no rows"),
        (PRICES.replace("0.09", "cheap"), "line 3: 'cheap' is not a number"),
        (PRICES.replace("0.09", "nan"), "line 3: 'nan' is not a number"),
        (PRICES.replace("4,16,", '128,"1,952",'), "line 7: 1,952 GiB is too little"),
        (PRICES[:-12], "line 7: has 7 of 9 columns"),
        (PRICES.replace("c5.large", "=cmd()"), "line 6: '=cmd..' is not an instance type"),
        ('{"SpotPriceHistory": [', "is not the whole JSON"),
    ],
)
def test_a_bad_price_file_is_refused_with_its_line(prices, text, said):
    prices.write_text(text)
    with pytest.raises(UserError, match=f"prices.csv.*{said}"):
        read_prices([prices])


def test_the_newest_linux_price_of_the_aws_commands_output_counts(tmp_path):
    rows = [
        ("0.3", "01", "Linux/UNIX"),
        ("0.2", "03", "Linux/UNIX"),
        ("0.1", "02", "Linux/UNIX"),
        ("9", "04", "Windows"),
    ]
    same = {"AvailabilityZone": "eu-west-3a", "InstanceType": "m5.large"}
    history = [
        {**same, "SpotPrice": p, "Timestamp": f"2030-01-{d}T00:00:00+00:00", "ProductDescription": s}
        for p, d, s in rows
    ]
    (tmp_path / "history.json").write_text(json.dumps({"SpotPriceHistory": history}))
    assert read_prices([tmp_path / "history.json"]).spot == {("eu-west-3", "m5.large"): {"eu-west-3a": 0.2}}


@pytest.mark.parametrize("cost", [None, 20.0])
def test_the_expected_time_is_that_of_drawn_revocations(cost):
    foreseen, chance = estimate(JobTimes(HOUR, cost, 100.0), offer("spot", 1.0, rate=1.5)), random.Random(1)
    stretches = round(HOUR / (foreseen.interval_seconds or HOUR))

    def drawn():
        total = 100.0
        for _ in range(stretches):
            needed = stretch = (HOUR + foreseen.checkpoint_seconds) / stretches
            while (life := chance.expovariate(1.5 / HOUR)) < needed:
                total, needed = total + life, stretch + 100.0
            total += needed
        return total

    assert statistics.mean(drawn() for _ in range(5000)) == pytest.approx(foreseen.seconds, rel=0.03)


@pytest.mark.shared
def test_recorded_prices_are_read():
    files = sorted((SHARED / "data" / "spot").glob("*.csv"))
    found = read_prices(files)
    assert found.spot["us-east-1", "r5.16xlarge"]["us-east-1f"] == 1.7275
    assert found.spot["eu-west-3", "m5d.24xlarge"] == {"eu-west-3a": 5.6131}
    assert found.on_demand["eu-west-1", "c5.large"] == 0.096
    assert found.instance_types["p3.2xlarge"] == (8, 61 * 1024, "x86_64", 1)
