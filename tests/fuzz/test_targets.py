"""The fuzzer's targets still reach their parsers, and what it once found stays mended."""

import importlib
import re

import pytest

from tests.fuzz import TARGETS, agent_messages, slurm_output


@pytest.fixture(params=TARGETS)
def target(request):
    return importlib.import_module(f"tests.fuzz.{request.param}")


def test_the_samples_are_accepted(target):
    assert [sample for sample in target.SAMPLES if not target.check(sample)] == []


@pytest.mark.parametrize("odd", ['"\\ud800"', "1e308", "NaN", '{"a":1}'])
def test_any_field_of_an_agents_message_is_cleaned_or_refused(odd):
    accepted = [
        agent_messages.check(sample[: field.start()] + odd.encode() + sample[field.end() :])
        for sample in agent_messages.SAMPLES[:-1]
        for field in re.finditer(rb'"[^"]*"(?=[],}])|(?<=[:,[])[0-9.]+', sample)
    ]
    assert len(accepted) > 80
    assert any(accepted)


@pytest.mark.parametrize("odd", ["0", "9" * 400, "9" * 4400], ids=len)
def test_any_number_that_slurm_prints_is_taken_or_refused(odd):
    sample = slurm_output.SAMPLES[-1]
    accepted = [
        slurm_output.check(sample[: number.start()] + odd.encode() + sample[number.end() :])
        for number in re.finditer(rb"[0-9]+", sample)
    ]
    assert set(accepted) == {True, False}
