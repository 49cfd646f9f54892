"""The choice of the account that runs a job."""

from __future__ import annotations

import os
import stat
import sys
from typing import NamedTuple

from wattherd_scheduler.system.errors import NodeError, NotRootError
from wattherd_scheduler.system.policy import NodePolicy

if sys.platform != "win32":  # commands on a laptop load this module too
    import pwd

FIRST_PERSON_UID = 1000


class Account(NamedTuple):
    """A Unix account that jobs run as."""

    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


def account_for(owner: str, policy: NodePolicy) -> Account:
    """Return the account for this owner's jobs, or raise NodeError if there is none that is safe."""
    mapped = policy.accounts.get(owner, policy.accounts.get("*"))
    cure = f'in [[nodes]], write accounts = {{ "{owner}" = "ACCOUNT" }}, or "*" for every owner'
    if os.geteuid() != 0:
        return _own_account(mapped, policy)
    account = look_up(mapped or owner)
    if mapped is None and (account is None or account.uid < FIRST_PERSON_UID):
        if policy.allow_root:
            return _current()
        raise NodeError(f"has no ordinary account named {owner}; create one, or {cure}")
    if account is None:
        raise NodeError(f"has no account named {mapped}; create it, or correct accounts in [[nodes]]")
    if policy.allow_root:
        return account
    if account.uid == 0:
        raise NodeError(f"runs no job as root unless [site] has allow_root_jobs = true; {cure}")
    for path in policy.secrets:
        if _can_read(account, path):
            raise NodeError(f"runs no job as {account.name}, who can read {path}; {cure}")
    return account


def _own_account(mapped: str | None, policy: NodePolicy) -> Account:
    """Return the agent's own account, the only one it has unless it is root, if jobs may read the agent's key."""
    own = _current()
    if mapped == own.name or (mapped is None and (policy.local or policy.allow_root)):
        return own
    raise NotRootError(own.name)


def _current() -> Account:
    uid = os.geteuid()
    try:
        return _account(pwd.getpwuid(uid))
    except KeyError:  # as in a container that was given only a number
        return Account(str(uid), uid, os.getegid(), tuple(os.getgroups()), os.environ.get("HOME", "/"))


def look_up(name: str) -> Account | None:
    try:
        return _account(pwd.getpwnam(name))
    except (KeyError, ValueError):
        return None


def _account(entry: pwd.struct_passwd) -> Account:
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def _can_read(account: Account, path: str) -> bool:
    try:
        return _permits(account, path, stat.S_IROTH) and all(
            _permits(account, folder, stat.S_IXOTH) for folder in _folders_above(os.path.realpath(path))
        )
    except OSError:
        return False


def _permits(account: Account, path: str, bit: int) -> bool:
    found = os.stat(path)
    if found.st_uid == account.uid:  # an owner may change the mode
        return True
    return bool(found.st_mode & (bit << 3 if found.st_gid in account.groups else bit))


def _folders_above(path: str) -> list[str]:
    parent = os.path.dirname(path)
    return [] if parent == path else [parent, *_folders_above(parent)]
