"""Parsing what Slurm prints, in the spellings of its versions."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.slurm.snapshots import node, running
from wattherd.check.slurm import check_health, check_settings
from wattherd_scheduler.api.nodes import SlurmOptions
from wattherd_scheduler.slurm import batch, parse
from wattherd_scheduler.slurm.commands import (
    SlurmArrayError,
    SlurmClient,
    SlurmError,
    SlurmPermissionError,
    SlurmUnreachable,
)
from wattherd_scheduler.slurm.jobs import _why_waiting
from wattherd_scheduler.slurm.snapshot import parse_state, reclaim, take_snapshot
from wattherd_scheduler.slurm.store import output_path
from wattherd_scheduler.util.hostlist import compress, expand


def test_nodes_that_slurm_cannot_use_are_not_just_called_busy():
    assert _why_waiting("Resources", "", are_nodes_off=False) == "every node that could run it is busy"
    assert "powering down" in _why_waiting("Nodes required for job are DOWN, DRAINED", "", are_nodes_off=False)


def test_host_lists_keep_their_zeros():
    assert expand("n[009-011],b04-[09-10],node[001,003]") == (
        *("n009", "n010", "n011", "b04-09", "b04-10", "node001", "node003"),
    )
    assert compress(["n010", "n009", "n011", "n9", "gpu"]) == "gpu,n9,n[009-011]"


@given(st.sets(st.from_regex(r"[ab][a0-2-]{0,3}[0-9]{0,11}", fullmatch=True), min_size=1))
def test_a_compressed_list_has_the_same_names(names):
    assert sorted(expand(compress(names))) == sorted(names)


@pytest.mark.parametrize("text", ["MIXED#+CLOUD", "MIXED+CLOUD+NOT_RESPONDING+POWERING_UP", "mix#"])
def test_a_booting_node_is_not_a_failed_one(text):
    base, flags = parse_state(text)
    assert (base, "powering_up" in flags, node(text).is_admins) == ("mixed", True, False)


@pytest.mark.parametrize("text", ["IDLE+CLOUD+POWER", "idle~", "idle+powered_down"])
def test_a_node_that_is_off_is_not_an_idle_one(text):
    assert "powered_down" in node(text).flags
    assert not node(text).takes_jobs


@pytest.mark.parametrize(
    ("state", "reason", "is_admins"),
    [
        ("idle+drain", "new disk", True),
        ("idle+drain", "", True),
        ("down*", "fan", True),
        ("idle+maintenance+reserved", "", True),
        ("down+drain", "Node unexpectedly rebooted", True),
        ("down*", "Not responding", False),
        ("down~", "ResumeTimeout reached", False),
        ("idle+drain+powered_down", "wattherd: off: no work", False),
        ("idle", "an old reason", False),
    ],
)
def test_whose_node_it_is(state, reason, is_admins):
    assert node(state, reason).is_admins == is_admins


def test_a_reason_that_slurm_wrote_over_is_ours_only_if_it_was():
    nodes = dict.fromkeys(("ours", "theirs"), node("down+drain", "Node unexpectedly rebooted"))
    nodes["taken"] = node("idle+drain", "fan")
    reclaim(nodes, ["ours", "taken"])
    assert [each.is_admins for each in nodes.values()] == [False, True, True]


def test_a_drain_whose_reason_slurm_erased_at_the_wake_is_ours_only_if_it_was():
    nodes = {"ours": node("idle+drain"), "theirs": node("idle+drain"), "resumed": node("idle")}
    reclaim(nodes, ["ours", "resumed"])
    assert [(each.is_ours, each.is_admins) for each in nodes.values()] == [(True, False), (False, True), (False, False)]


def test_amounts_and_times():
    for text in ("gres:gpu:a100:2", "gres/gpu:a100:2", "gres/gpu:a100=2", "gpu:a100:2(S:0,1)"):
        assert parse.gres(text) == (("gpu", 2), ("gpu:a100", 2))
    assert parse.gres("gres/gpu,bandwidth:no_consume:4K,fpga:0") == (("bandwidth", 4096), ("gpu", 1))
    assert [parse.megabytes(f"cpu=1,mem={size}") for size in ("10M", "1.50G", "2T")] == [10, 1536, 2 << 20]
    assert [parse.seconds(text) for text in ("3:04", "1-02:03:04", "UNLIMITED")] == [184, 93784, None]
    assert [parse.exit_status(text) for text in ("768", "3:0", "9", "0:9")] == [3, 3, 137, 137]
    assert [n for part in parse.indices("1,3,10-14:2") for n in part] == [1, 3, 10, 12, 14]


@pytest.mark.parametrize(
    ("constraint", "holds"),
    [
        *((text, True) for text in ("", "a", "a&b", "c|a", "[c|b]", "a&(c|b)", "[a*2&c*1]", "!c")),
        *((text, False) for text in ("c", "a&c", "a,c", "a|b&c", "(c|d)&a", "!a")),
    ],
)
def test_constraints(constraint, holds):
    assert parse.satisfies(constraint, frozenset("ab")) == holds


def test_an_output_pattern_is_filled_in():
    job = running(9, "pc1", array=7, indices=(range(3, 4),), name="scan", folder="/work", output="%x/%A_%3a-%N-%%.out")
    assert output_path(job) == "/work/scan/7_003-pc1-%.out"


def test_only_an_owners_own_plain_file_is_read(tmp_path):
    (tmp_path / "mine").write_text("secret")
    (tmp_path / "link").symlink_to("mine")
    os.mkfifo(tmp_path / "pipe")
    me = os.geteuid()
    assert batch.read_owned(tmp_path / "mine", me, 100, 3) == b"ret"
    for name, uid in (("mine", me + 1), ("link", me), ("pipe", me), (".", me), ("none", me)):
        assert batch.read_owned(tmp_path / name, uid, 100) == b""


@pytest.mark.parametrize(
    ("script", "error", "said"),
    [
        ("exec sleep 60", SlurmUnreachable, "no answer within"),
        ("echo 'Unable to contact slurm controller' >&2; exit 1", SlurmUnreachable, "Unable to contact"),
        ("echo 'sinfo: error: Access/permission denied' >&2; exit 1", SlurmPermissionError, "said: Access"),
        ("echo 'Invalid job array specification' >&2; exit 1", SlurmArrayError, "array"),
        ("exit 3", SlurmError, "status 3"),
        ("echo PARTITION AVAIL", SlurmError, "cannot read"),
        (None, SlurmUnreachable, r"bin under \[slurm\]"),
    ],
)
def test_a_command_that_fails_is_explained(tmp_path, script, error, said):
    if script:
        (tmp_path / "sinfo").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "sinfo").chmod(0o755)
    with pytest.raises(error, match=said):
        take_snapshot(SlurmClient(SlurmOptions(bin=tmp_path, timeout_seconds=0.2 if "sleep" in str(script) else 60)))


GOOD = {"SLURM_VERSION": "24.11.5", "SuspendProgram": "/bin/true", "ResumeProgram": "/bin/true"}
GOOD |= {"SuspendTime": "2000000000 sec", "SuspendTimeout": "30 sec", "SlurmUser": f"me({os.geteuid()})"}


@pytest.mark.parametrize(
    ("change", "result", "said"),
    [
        ({"SLURM_VERSION": "21.08.8"}, "failed", "too old"),
        ({"ResumeProgram": "/opt/wake"}, "failed", "/opt/wake would switch"),
        ({"SuspendTime": "600 sec"}, "failed", "SuspendTime=2000000000"),
        ({"SuspendTime": "INFINITE"}, "failed", "turned off"),
        ({"SuspendTimeout": "3 sec"}, "failed", "SuspendTimeout=30"),
        ({"SlurmctldParameters": "idle_on_node_suspend"}, "failed", "administrator's drain"),
        ({"JobRequeue": "0"}, "note", "JobRequeue=1"),
        ({"PreemptMode": "GANG,SUSPEND"}, "note", "gang"),
        ({"PreemptType": "preempt/partition_prio", "PreemptMode": "CANCEL"}, "note", "write PreemptMode=REQUEUE"),
        ({"PreemptType": "preempt/qos", "PreemptMode": "REQUEUE"}, "note", "even if a node could be woken"),
        ({"SLURM_VERSION": "26.11.0"}, "note", "newer than"),
    ],
)
def test_a_setting_that_would_fight_is_found(change, result, said):
    assert not list(check_settings(GOOD, "PartitionName=a State=UP", 5))
    [(found, text)] = check_settings(GOOD | change, "", 5)
    assert (found, said in text) == (result, True)


@pytest.mark.parametrize("kind", ["Partition", "Node"])
def test_a_suspend_time_of_its_own_is_found(kind):
    [(found, text)] = check_settings(GOOD, f"{kind}Name=a SuspendTime=INFINITE\n{kind}Name=b SuspendTime=600", 5)
    assert (found, f"{kind.lower()} b off" in text) == ("failed", True)


def test_scripts_whose_failure_would_be_lost_are_found():
    config = {"Epilog[0]": "/etc/slurm/epilog", "HealthCheckProgram": "/usr/sbin/nhc", "Prolog": ""}
    [(_, text)] = check_health(config, None)
    assert "Epilog" in text
    assert "Prolog" not in text
    assert not list(check_health(config, "ssh {name} nhc"))
