"""Today's code offers all that the release did. `record.py` stores the records."""

import pytest

from tests.released.commands import describe_commands
from tests.released.python_names import describe_names
from tests.released.record_files import assert_kept, find_breaks, keeps_json_type, read_record
from tests.released.site_keys import ATTRIBUTES, describe_site_keys
from tests.released.tour import take_tour
from wattherd.site import parse_site

EVERY_TABLE = """
version = 1
site = { name = "Lab", engine = "slurm" }
scheduler = { keep_days = 3 }
slurm = { partition = "batch" }
alerts = { clear_seconds = 5 }
tariff = { price_per_kwh = 0.2 }
meters = [{ name = "mains", measures = "building", driver = "modbus", model = "sdm120", board = "rack1" }]
limits = [{ watts = 3000, days = "Mon-Fri", from = "08:00", to = "20:00" }]
bands = [{ up_to_watts = 2000, nodes = 1 }]
nodes = [{ name = "pc[1-2]", idle_watts = 20, full_watts = 120, driver = "local" }]
boards = [{ name = "rack1", host = "127.0.0.1" }]
pools = [{ name = "cloud", regions = "eu-west-1", types = "c7g.large", max_usd_per_day = 1, max_usd_per_month = 9 }]
feeds = [{ driver = "file", gives = "carbon", path = "carbon.csv" }]
rules = [{ kind = "carbon", below = 200 }]
"""


def test_commands_keep_their_flags_arguments_defaults_and_choices():
    assert_kept("commands", describe_commands())


def test_the_site_file_keeps_its_keys_defaults_and_choices():
    assert_kept("site-keys", describe_site_keys())


def test_each_table_of_the_site_file_keeps_its_heading():
    site = parse_site(EVERY_TABLE)
    for heading, attribute in ATTRIBUTES.items():
        table = getattr(site, attribute)
        assert (table[0] if heading.startswith("[[") else table).model_fields_set, heading


def test_python_names_keep_their_import_paths_members_and_arguments():
    assert_kept("python-names", describe_names(read_record("python-names")))


def test_the_paths_in_stored_pickles_can_be_imported():
    paths = read_record("pickled-paths")
    assert describe_names(paths).keys() == paths.keys()


@pytest.mark.released
def test_a_host_keeps_its_routes_json_fields_columns_metrics_and_variables(tmp_path):
    today = take_tour(tmp_path)
    breaks = find_breaks(read_record("json-fields"), today["json-fields"], keeps_json_type)
    for name in ("routes", "text-formats"):
        breaks += find_breaks(read_record(name), today[name])
    assert not breaks, "\n".join(breaks)


@pytest.mark.parametrize(
    ("today", "breaks"),
    [
        (
            {
                "f": {"a": {"place 1"}, "b": {"default 2"}, "c": set(), ".new(x)": {"required"}},
                "g": {"a": {"required"}},
            },
            [],
        ),
        ({}, ["f is gone"]),
        ({"f": {"a": {"place 1", "required"}}}, ["f: b is gone"]),
        ({"f": {"a": {"place 1"}, "b": {"default 3"}}}, ["f: b was ['default 2'], and is ['default 3']"]),
        ({"f": {"a": {"place 1"}, "b": {"default 2"}, "c": {"required"}}}, ["f: c is now required"]),
    ],
)
def test_only_additions_that_ask_nothing_of_a_caller_pass(today, breaks):
    assert find_breaks({"f": {"a": {"place 1", "required"}, "b": {"default 2"}}}, today) == breaks


@pytest.mark.parametrize(
    ("released", "today", "is_kept"),
    [
        ({"number"}, {"number", "null"}, True),
        ({"number", "null"}, {"null"}, True),
        ({"null"}, {"string"}, True),
        ({"number"}, {"null"}, False),
        ({"number", "null"}, {"string"}, False),
    ],
)
def test_a_json_field_may_be_unknown_and_may_not_change_its_type(released, today, is_kept):
    assert keeps_json_type(released, today) == is_kept
