"""Starts a small job as each owner's would be started, for `wattherd check`. It needs no running agent."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from pathlib import Path

from wattherd_scheduler.agent.launch import environment_of, spawn
from wattherd_scheduler.system.accounts import Account, account_for
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.system.policy import NodePolicy
from wattherd_scheduler.throttle import Throttle, ThrottleError

JOB_SECONDS = 20.0


def try_jobs(node: str, owners: Sequence[str], policy: NodePolicy, folder: str, shared: str) -> list[dict[str, str]]:
    """Run a job for each account that the owners have, in the agent's `folder` and again in the folder `shared`.

    Return for each owner the "account", and the "error" and the "shared_error" of those two jobs.
    """
    own = Path(folder).expanduser()
    own = next(path for path in (own, *own.parents) if path.is_dir())
    results, by_account = [], {}
    try:
        throttle = Throttle(kill_orphans=True)
    except ThrottleError as error:
        raise NodeError(f"cannot throttle jobs: {error}") from None
    with throttle:
        for owner in owners:
            try:
                account = account_for(owner, policy)
            except NodeError as error:
                results.append({"owner": owner, "account": "", "error": str(error), "shared_error": ""})
                continue
            if account not in by_account:
                errors = [_run(throttle, account, node, cwd) for cwd in (str(own), shared)]
                by_account[account] = {"account": account.name, "error": errors[0], "shared_error": errors[1]}
            results.append({"owner": owner, **by_account[account]})
    return results


def _run(throttle: Throttle, account: Account, node: str, cwd: str) -> str:
    """Run one job, and return why it failed, if it did."""
    job = {"environment": {}, "cores": 1}
    try:
        process = spawn(throttle, account, ["id", "-u"], cwd, job, env=environment_of(job, account, node)).process
        printed = process.communicate(timeout=JOB_SECONDS)[0].decode(errors="replace").strip()
    except NodeError as error:
        return str(error)
    except subprocess.TimeoutExpired:
        return f"did not end a job of the account {account.name} within {JOB_SECONDS:g} s"
    return "" if printed == str(account.uid) else f"failed to run a job as {account.name} ({printed[:200]})"
