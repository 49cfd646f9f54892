"""The look-alike of scancel."""

import argparse
import sys

from wattherd.client.http import Client, HostRefused
from wattherd.errors import UserError
from wattherd.shims import entries
from wattherd.shims.flags import Parser, job_ids, parsed, whose

_TIMEOUT_SECONDS = 300.0


def main(arguments: list[str]) -> int:
    flags, client, status = _parser().read(arguments), Client(), 0
    if steps := [word for word in flags.operands if "." in word]:
        raise UserError(f"{steps[0][:80]} is a step, which wattherd cannot end by itself; name its job")
    action, body = _action(flags)
    ids = _chosen(client, flags, only_running=action == "signal")
    for id in reversed(ids):  # the last first, so that no job starts because one before it was cancelled
        if flags.verbose:
            print(f"scancel: {'Terminating' if action == 'cancel' else 'Signalling'} job {id}", file=sys.stderr)
        try:
            client.post(f"/api/jobs/{id}/{action}", body, _TIMEOUT_SECONDS)
        except HostRefused as error:
            is_gone = error.status == 404  # to Slurm too, a job that is not there needs no cancelling
            if not (is_gone and flags.quiet):
                print(f"scancel: error: Kill job error on job id {id}: {error}", file=sys.stderr)
            status |= not (is_gone and action == "cancel")
    return status


def _parser() -> Parser:
    parser = Parser("scancel", "End or signal jobs.")
    parser.add_argument("operands", nargs="*", metavar="ID")
    parser.words("-u", "--user")
    parser.switch("--me")
    parser.words("-n", "--name", "--jobname", dest="name")
    parser.words("-t", "--state")
    entries.add_filters(parser)
    parser.add_argument("-s", "--signal", help="send this to the processes that srun started, and end nothing")
    parser.switch("-b", "--batch", help="signal the script alone")
    parser.switch("-f", "--full", help="signal every process")
    parser.switch("-Q", "--quiet")
    parser.switch("-v", "--verbose")
    return parser


def _action(flags: argparse.Namespace) -> tuple[str, dict[str, str]]:
    if not flags.signal:
        return "cancel", {}
    from wattherd.jobs import values

    name = parsed("--signal", flags.signal, values.signal_name)
    target = "all" if flags.full else "shell" if flags.batch else "steps"
    return ("cancel", {}) if name == "KILL" else ("signal", {"signal": name, "target": target})


def _chosen(client: Client, flags: argparse.Namespace, only_running: bool) -> list[str]:
    """Return the ids to act on. Filters that name no user choose among your own jobs, even for a manager."""
    ids = job_ids(flags.operands)
    picks_tasks = bool(flags.state or flags.nodelist or only_running or any("_" in id for id in ids))
    filters = ("user", "me", "name", "state", "account", "partition", "qos", "nodelist")
    if not any(getattr(flags, name) for name in filters):
        if not ids:
            raise UserError("No job identification provided")
        return ids
    states = ["R"] if only_running else flags.state or ["PD", "R"]
    query = {"ids": ids, "names": flags.name, "waiting": "apart" if picks_tasks else "together"}
    found = entries.fetch(client, states, **query, **whose(flags.user, flags.me or not (flags.user or ids)))
    return list(dict.fromkeys(entry.id if picks_tasks else entry.job for entry in entries.narrow(found, flags)))
