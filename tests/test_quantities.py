import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattherd.site.units import format_power, parse_power

SAME = [
    "6,5 kW",
    "6500",
    "6.5kW",
    " 6500 w ",
    "6 500 W",
    "6,500",
    "6.500",
    "6'500",
    "6\u202f500\u00a0W",
    "6.5k",
    "6,50 KW",
]
SAME += ["0.0065 MW", "6,500.0", "6.500,00 W", "\uff16\uff15\uff10\uff10", "6500 watts", "+6500", "6.5000 kW"]


@pytest.mark.parametrize("text", SAME)
def test_spellings_of_one_power(text):
    assert parse_power(text) == 6500


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("6,500 kW", "two ways; write 6.5 kW or 6500 kW"),
        ("4,125 kW", "two ways; write 4125 W or 4125 kW"),
        ("6.5", "write 6.5 kW or 6.5 W"),
        ("6,5 kWh", "energy"),
        ("32 A", "current"),
        ("7 kVA", "apparent"),
        ("6 mW", "unknown unit"),
        ("-5 kW", "below zero"),
        ("6,5,0 kW", "not a number"),
        ("6 5 kW", "not a number"),
        ("1e9", "not a power"),
        ("nan", "not a power"),
        ("9999 MW", "limit"),
        ("9" * 5000, "not a power"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_power(text)


@given(st.integers(-(10**9), 10**9), st.sampled_from([1, 10, 1000, 10_000]))
def test_what_a_form_shows_reads_back_exactly(number, divisor):
    assert parse_power(format_power(number / divisor), negative=True) == number / divisor
