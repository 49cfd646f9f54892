"""What researchers type and save is read as they meant it, or refused with the cure."""

import codecs
import os
import subprocess
from datetime import datetime
from pathlib import Path

import pytest

from wattherd.errors import UserError
from wattherd.jobs import files, scripts, show, values
from wattherd.jobs.submission import with_item


@pytest.mark.parametrize(
    ("parse", "text", "meant"),
    [
        (values.seconds, "30", 1800),
        (values.seconds, "5:30", 330),
        (values.seconds, "1:30:00", 5400),
        (values.seconds, "2-12", 216_000),
        (values.seconds, "1-0:30", 88_200),
        (values.seconds, "1-00:00:05", 86_405),
        (values.seconds, "1h30m", 5400),
        (values.seconds, "1.5 hours", 5400),
        (values.seconds, "0.5s", 0.5),
        (values.megabytes, "500", 500),
        (values.megabytes, "4G", 4096),
        (values.megabytes, "1.5 GiB", 1536),
        (values.megabytes, "10k", 1),
        (values.array, "[1-3,]%0", ([1, 2, 3], 0)),
        (values.dependencies, "", []),
        (values.resources, "none", {}),
        (values.array, "0-10:5,3,5%2", ([0, 3, 5, 10], 2)),
        (values.resources, "gpu:2,fpga=1,licence", {"gpu": 2, "fpga": 1, "licence": 1}),
        (values.dependencies, "afterany:1:2_3,4", [("afterany", "1"), ("afterany", "2_3"), ("afterok", "4")]),
        (values.job_id, "012_03", "12_3"),
    ],
)
def test_sbatchs_forms_are_understood(parse, text, meant):
    assert parse(text) == meant


@pytest.mark.parametrize(
    ("parse", "text", "cure"),
    [
        (values.seconds, "1.5", "90s"),
        (values.seconds, "0", "90s"),
        (values.seconds, "5ms", "90s"),
        (values.megabytes, "-1", "4G"),
        (values.array, "9-1", "backwards"),
        (values.array, "1-5:0", "1-100"),
        (values.array, "1-999999999999", "1,000,000"),
        (values.resources, "gpu:a100:1:2", "gpu=1"),
        (values.dependencies, "afterok:3?afterok:4", "afterok:12"),
        (values.deadline, "2001-01-01 07:00", "has passed"),
        (values.deadline, "25:00", "07:00"),
        (values.deadline, "8", "8h"),
        (values.job_id, "../1", "12_3"),
    ],
)
def test_other_forms_are_refused_with_the_cure(parse, text, cure):
    with pytest.raises(ValueError, match=cure):
        parse(text)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("8h", "2031-06-01 20:00"),
        ("7:00", "2031-06-02 07:00"),
        ("12:30", "2031-06-01 12:30"),
        ("2031-07-01", "2031-07-01"),
    ],
)
def test_a_deadline_is_a_length_a_time_of_day_or_a_date(text, meant):
    assert values.deadline(text, datetime(2031, 6, 1, 12)) == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_task_list_is_read_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "list").write_bytes(newline.join(["a b ", "", "é", ""]).encode(encoding))
    assert files.task_lines(str(tmp_path / "list")) == [(1, "a b"), (3, "é")]


@pytest.mark.parametrize(("content", "said"), [(b"a\ncaf\xe9", "line 2: .* UTF-8"), (b"\n \n", "no lines")])
def test_a_task_list_that_cannot_be_right_is_refused(tmp_path, content, said):
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(UserError, match=said):
        files.task_lines(str(tmp_path / "list"))


def test_an_endless_list_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_LIST_BYTES", 1_000_000)
    with pytest.raises(UserError, match="larger than 1 MB"):
        files.task_lines("/dev/zero")


def test_inputs_are_named_by_file_folder_or_pattern(tmp_path, monkeypatch):
    for name in ("work/a[1].txt", "work/in/b.dat", "work/in/deep/c.dat", "b.dat", "other/b.dat"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "work")
    found = files.matching(["a[1].txt", "in", "in/*.dat", "../b.dat"])
    assert list(files.names_on_node(found).values()) == ["a[1].txt", "in/b.dat", "in/deep/c.dat", "b.dat"]
    with pytest.raises(UserError, match="would both be"):
        files.names_on_node([Path("../b.dat"), Path("../other/b.dat")])
    with pytest.raises(UserError, match="names no file"):
        files.matching(["*.tif"])
    Path("in/deep/loop").symlink_to("..")
    with pytest.raises(UserError, match="link to a folder that holds it"):
        files.matching(["in"])


@pytest.mark.parametrize("content", [b"#!/bin/sh\r\necho\r\n", codecs.BOM_UTF8 + b"#!/bin/sh\n"])
def test_a_script_saved_on_windows_is_refused_before_it_fails_on_a_node(tmp_path, content):
    (tmp_path / "job.sh").write_bytes(content)
    with pytest.raises(UserError, match="dos2unix"):
        scripts.script(str(tmp_path / "job.sh"))


@pytest.mark.parametrize("line", ["printf %s {}", 'printf %s "{}"', "printf %s '{}'", "true \\' \"'\"; printf %s {}"])
def test_an_item_in_a_shell_line_stays_one_word_of_text(line):
    item = "a  'b' \"$(echo no)\"; *"
    shell = ["sh", "-c", with_item(line)]
    assert subprocess.check_output(shell, env={**os.environ, "WATTHERD_ITEM": item}, text=True) == item


def test_output_may_colour_the_terminal_but_not_steer_it():
    assert show.sanitize("\x1b[31mred\r\n\x1b]0;title\x07") == "\x1b[31mred\r\n\ufffd]0;title\ufffd"
