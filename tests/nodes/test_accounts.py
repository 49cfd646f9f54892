import os
import pwd
import re

import pytest

from wattherd_scheduler.system import Machine
from wattherd_scheduler.system.accounts import account_for
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.system.policy import NodePolicy

UIDS = {"root": 0, "toor": 0, "daemon": 1, "batch": 900, "ann": 61001, "bob": 61002}


@pytest.fixture(autouse=True)
def agent_is(monkeypatch):
    entries = {name: pwd.struct_passwd((name, "x", uid, uid, "", f"/home/{name}", "")) for name, uid in UIDS.items()}
    monkeypatch.setattr(pwd, "getpwnam", entries.__getitem__)
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: next(entry for entry in entries.values() if entry.pw_uid == uid))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    return lambda name: monkeypatch.setattr(os, "geteuid", lambda: UIDS[name])


@pytest.mark.parametrize(
    ("owner", "policy", "account"),
    [
        ("ann", NodePolicy(), "ann"),
        ("ann", NodePolicy(allow_root=True), "ann"),
        ("ann", NodePolicy({"*": "batch"}), "batch"),
        ("ada", NodePolicy({"ada": "bob", "*": "batch"}), "bob"),
        ("ada", NodePolicy(allow_root=True), "root"),
        ("ada", NodePolicy({"*": "root"}, allow_root=True), "root"),
    ],
)
def test_an_owner_gets_the_mapped_account(owner, policy, account):
    assert account_for(owner, policy).name == account


@pytest.mark.parametrize(
    ("owner", "policy", "words"),
    [
        ("ada", NodePolicy(), "has no ordinary account named ada; create one, or in [[nodes]], write accounts"),
        ("ada", NodePolicy(local=True), "has no ordinary account named ada"),
        ("root", NodePolicy(), "has no ordinary account named root"),
        ("daemon", NodePolicy(), "has no ordinary account named daemon"),
        ("ann", NodePolicy({"*": "root"}), "allow_root_jobs"),
        ("ann", NodePolicy({"*": "toor"}), "allow_root_jobs"),
        ("ann", NodePolicy({"*": "typo"}, allow_root=True), "has no account named typo"),
    ],
)
def test_an_unsafe_or_missing_account_is_refused(owner, policy, words):
    with pytest.raises(NodeError, match=re.escape(words)):
        account_for(owner, policy)


def test_an_account_that_can_read_the_hosts_token_runs_nothing(tmp_path):
    with pytest.raises(NodeError, match="who can read /etc/passwd"):
        account_for("ann", NodePolicy(secrets=["/etc/passwd"]))
    (tmp_path / "token").touch(mode=0o600)
    assert account_for("ann", NodePolicy(secrets=[str(tmp_path / "token"), "/not/on/this/node"])).name == "ann"


def test_an_agent_that_is_not_root_shares_its_account_only_if_the_site_says_so(agent_is):
    agent_is("bob")
    for policy in (NodePolicy(), NodePolicy({"*": "ann"})):
        with pytest.raises(NodeError, match='ssh_user = "root"'):
            account_for("ann", policy)
    assert account_for("ann", NodePolicy({"*": "bob"})).name == "bob"
    assert account_for("ann", NodePolicy(local=True)).name == "bob"


def test_settings_from_a_newer_host_are_refused():
    machine = Machine()
    machine.configure({**NodePolicy().to_json(), "version": 2})
    with pytest.raises(NodeError, match="newer wattherd"):
        machine.account("ann")
