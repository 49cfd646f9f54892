"""A job's option is declared once, in `JobRequest`, and all else follows from that."""

import pytest

import wattherd
from wattherd.cli.submit import submit
from wattherd.jobs.size import JobSize
from wattherd.jobs.submission import Submission
from wattherd.web.api.job_bodies import NewCalls, NewJob
from wattherd_scheduler.api.jobs import JOB_OPTIONS, File, Item, JobRequest, NoSuchJob, parse_id


def set_by(*kinds):
    return {name for name, rules in JOB_OPTIONS.items() if rules.set_by in kinds}


def test_the_bodies_take_the_declared_options_and_no_others():
    assert NewJob.model_fields.keys() == set_by("any", "command")
    assert NewCalls.model_fields.keys() == set_by("any", "function") | {"functions"}


def test_every_flag_of_submit_is_an_option_or_is_turned_into_one():
    flags = {param.name for param in submit.params if param.expose_value} - {"wait", "following", "as_json"}
    assert flags - {*Submission._fields, *JobSize._fields} <= set_by("any", "command")


def test_a_body_becomes_a_request():
    file = {"name": "a", "key": "k"}
    body = NewJob(command=["x"], nodes="pc[1-2]", retries=2, inputs=[file], items=[{"number": 3, "input": file}])
    assert body.request("ada") == JobRequest(
        "ada", ("x",), nodes=("pc1", "pc2"), retries=2, inputs=(File("a", "k"),), items=(Item(3, input=File("a", "k")),)
    )


def test_an_option_with_no_keyword_of_its_own_reaches_the_job(rig, tokens):
    with (
        wattherd.Executor(rig.url, tokens["host"], after_ok=["999999"]) as waiting,
        pytest.raises(wattherd.UserError, match="there is no job '999999'"),
    ):
        waiting.submit(abs, 1).result(60)


@pytest.mark.parametrize("keyword", ["corse", "owner", "key", "prepare", "environment"])
def test_the_executor_refuses_other_keywords(keyword):
    with pytest.raises(TypeError, match=keyword):
        wattherd.Executor("127.0.0.1:1", **{keyword: "x"})


@pytest.mark.parametrize("id", ["0", "012", "12_03", "12_", "_3", "12_3_4", "-1", "9" * 19])
def test_an_engine_knows_an_id_by_one_spelling(id):
    with pytest.raises(NoSuchJob):
        parse_id(id)
