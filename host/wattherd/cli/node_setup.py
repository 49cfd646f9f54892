"""The commands that add nodes to a site, remove them, and hand them back. `cli/node.py` lists them."""

import contextlib
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wattherd.cli import require_linux
from wattherd.cli.handback import print_released, print_taken
from wattherd.cli.host import data_option
from wattherd.cli.options import confirm, json_option, key_and_value, print_json, say, site_option, yes_option
from wattherd.common.formatting import aligned, count, duration
from wattherd.errors import UserError
from wattherd.site import Node, Site, hostlist, read_site
from wattherd.site.faults import suggest
from wattherd_scheduler.util.hostlist import compress

if TYPE_CHECKING:
    from wattherd.setup.add import Addition
    from wattherd.setup.proposal import Proposal, SurveyedMachine

dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would be changed, and change nothing.")


def node_names(text: str) -> tuple[str, ...]:
    try:
        return tuple(dict.fromkeys(hostlist.expand(text)))
    except ValueError as error:
        raise UserError(f"NAME {error}") from None


def named_nodes(text: str, site: Site) -> list[Node]:
    names = node_names(text)
    for name in names:
        if name not in site.nodes:
            raise UserError(f"{site.path} has no node {name}; {suggest(name, site.nodes, 'nodes')}")
    return [site.nodes[name] for name in names]


def _parse_keys(context: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if "name" not in (keys := dict(map(key_and_value, given))):
            return keys
    raise click.BadParameter("write a key of [[nodes]] other than name, as in --set suspend=true")


@click.command()
@click.argument("name", nargs=-1, required=True)
@site_option
@data_option
@click.option("--address", help='Where the machines are, if not at their names: "192.168.1.[11-22]".')
@click.option("--user", default="root", show_default=True, help="The account to log in to.")
@click.option("--sudo", is_flag=True, help="Become root from that account. The host then logs in as root.")
@click.option("--password", "asks_password", is_flag=True, help="Ask for the account's password, for sshd and sudo.")
@click.option("--port", type=click.IntRange(1, 65535), default=22, show_default=True, help="The port of sshd.")
@click.option(
    "--ssh-key",
    type=click.Path(exists=True, dir_okay=False),
    help="A private key that the machines know. The host then uses it, and no key is added.",
)
@click.option("--python", default="python3", show_default=True, help="The interpreter on the machines.")
@click.option("--account", default="wattherd-jobs", show_default=True, help="The account that runs all jobs.")
@click.option("--no-account", is_flag=True, help="Run each owner's jobs under the account of the same name.")
@click.option("--no-wake-on-lan", is_flag=True, help="Leave the network cards as they are.")
@click.option("--no-service", is_flag=True, help="Do not start the agent at boot.")
@click.option("--set", "keys", multiple=True, metavar="KEY=VALUE", callback=_parse_keys, help="Any key of [[nodes]].")
@dry_run_option
@yes_option
@json_option
def add(name: tuple[str, ...], site_path: Path, data: Path, yes: bool, as_json: bool, **flags: Any) -> None:
    """Log in to machines, find out what they are, set them up, and write them into the site file.

    It shows the host keys and then the changes, and asks before each. Exits with 1 if a machine was left out.

    Example: wattherd node add "pc[01-12]"
    """
    from wattherd.setup.add import Addition
    from wattherd.setup.proposal import AddOptions

    names = node_names(",".join(name))
    addresses = node_names(flags["address"]) if flags["address"] else names
    if len(addresses) != len(names):
        raise UserError(
            f"--address lists {len(addresses)} for {count(len(names), 'node')}; give one for each, in order"
        )
    options = AddOptions(
        **{key: flags[key] for key in ("user", "port", "sudo", "python", "keys")},
        password=_ask_password(flags["user"]) if flags["asks_password"] else None,
        ssh_key=flags["ssh_key"] and os.path.abspath(flags["ssh_key"]),
        account=None if flags["no_account"] else flags["account"],
        wake_on_lan=not flags["no_wake_on_lan"],
        service=not flags["no_service"],
    )
    with tempfile.TemporaryDirectory() as scratch:
        addition = Addition(site_path, options, Path(scratch))
        _accept_host_keys(addition, dict(zip(names, addresses, strict=True)), yes)
        machines = addition.survey()
        proposals = addition.propose()
        _show_proposals(addition, machines.values(), proposals)
        added = []
        if proposals and not flags["dry_run"]:
            _say_errors(addition.errors)
            confirm(f"Add {count(len(proposals), 'node')}?", yes)
            added = addition.apply(proposals, data)
    result = {
        "added": [each.entry.name for each in added],
        "present": addition.present,
        "found": {each.name: {"address": each.address, **each.inventory._asdict()} for each in machines.values()},
        "changes": {each.entry.name: each.changes for each in proposals},
    }
    for note, nodes in _by_text({each.entry.name: each.notes for each in added}).items():
        say(f"{nodes} {note}.")
    said = (
        f"Added {compress(result['added'])} to {site_path}. Next: wattherd check" if added else "Nothing was changed."
    )
    _finish(result, said, addition.errors, as_json)


def _ask_password(user: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(f"The password of {user}", hide_input=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")


def _accept_host_keys(addition: "Addition", addresses: Mapping[str, str], yes: bool) -> None:
    greetings = addition.greet(addresses)
    if addition.present:
        say(f"The site has {compress(addition.present)} already.")
    if new := {name: each for name, each in greetings.items() if not each.is_known}:
        say("These host keys are new. On a machine, ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub shows its own.")
        width = max(map(len, new))
        for name, each in new.items():
            say(f"  {name:{width}}  {each.host_key.get_name()}  {each.host_key.fingerprint}")
        confirm("Trust them, and log in to look?", yes)


def _show_proposals(
    addition: "Addition", machines: Iterable["SurveyedMachine"], proposals: Sequence["Proposal"]
) -> None:
    from wattherd.setup.tables import group_alike, table_text

    if not proposals:
        return
    rows = [("NODE", "ADDRESS", "MAC", "CORES", "MEMORY", "GPUS", "PYTHON", "WAKE-ON-LAN")]
    for name, address, _, found in machines:
        sizes = (str(found.cores), f"{found.memory_gb:.1f} GB", str(len(found.gpus)))
        rows.append((name, address, found.mac or "", *sizes, found.python, found.wake_on_lan))
    say("\n".join(["", *aligned(rows)]))
    instead = ", in place of the example's nodes" if addition.replaces_example else ""
    say(f"\nThis goes into {addition.site.path}{instead}:")
    for group in group_alike([each.entry for each in proposals]):
        say("\n" + "\n".join(f"  {line}" for line in table_text(group).splitlines()))
    _show_changes({each.entry.name: each.changes for each in proposals})
    if switched := [each.entry.name for each in proposals if not each.entry.keys.get("always_on")]:
        idle = duration(60 * addition.site.settings.idle_minutes)
        say(f"The host will switch {compress(switched)} off after {idle} with no work, and to hold a limit.")
        say(f"Waking also needs a setting in the firmware. Try it with: wattherd check --cycle {switched[0]}")


@click.command()
@click.argument("name", nargs=-1, required=True)
@site_option
@data_option
@click.option("--key", "every_key", is_flag=True, help="Take the host's key off even if node add did not put it there.")
@click.option("--forget", is_flag=True, help="Only take the nodes out of the site file, as for a machine that is gone.")
@dry_run_option
@yes_option
@json_option
def remove(name: tuple[str, ...], site_path: Path, data: Path, yes: bool, as_json: bool, **flags: bool) -> None:
    """Take the agent, its service, the jobs' account and the host's key off machines, and them out of the site file.

    A node that is off is woken for it. Exits with 1 if a machine could not be cleared.

    Example: wattherd node remove "pc[01-12]"
    """
    from wattherd.setup.remove import Removal

    site = read_site(site_path)
    nodes = named_nodes(",".join(name), site)
    removal = Removal(site, data, nodes, flags["every_key"])
    changes = {} if flags["forget"] else removal.survey()
    _show_changes(changes)
    removed: list[str] = []
    if (leaving := [node.name for node in nodes if node.name not in removal.errors]) and not flags["dry_run"]:
        _say_errors(removal.errors)
        confirm(f"Take {compress(leaving)} out of {site_path}?", yes)
        removed = removal.apply(say)
    said = f"Removed {compress(removed)} from {site_path}." if removed else "Nothing was changed."
    if stay := [name for name in removal.errors if name not in removed]:
        said += f" {compress(stay)} stayed in it; for a machine that is gone, add --forget."
    elif removed and removal.is_last:
        said += " It has no nodes now; wattherd node add gives it new ones."
    if unclear := [name for name in removal.errors if name in removed]:
        said += f" To finish clearing {compress(unclear)}, mend the fault, and add and remove it again."
    _finish({"removed": removed, "changes": changes}, said, removal.errors, as_json)


@click.command()
@site_option
@data_option
@yes_option
@json_option
def release(site_path: Path, data: Path, yes: bool, as_json: bool) -> None:
    """Hand every node back: wake it, end all throttling, and end local agents. No limit is held from then on.

    Run it on the host's machine, whether or not the host is running. Exits with 1 if a node does not come up.

    Example: wattherd node release --site site.toml --data /var/lib/wattherd
    """
    require_linux("node release")
    from wattherd.setup import release as handback

    site = read_site(site_path)
    confirm(f"Wake {count(len(site.nodes), 'node')} and let every job run freely, so that no limit is held?", yes)
    outcome = handback.release(site, data)
    if as_json:
        print_json(outcome._asdict())
    else:
        nodes = {
            "Woken": outcome.woken,
            "Ended the local agents of": outcome.ended,
            "Not reached; switch them on and run this again": outcome.missing,
        }
        print_released("The nodes are handed back, and no limit is held. wattherd node take ends that.", nodes)
    sys.exit(1 if outcome.missing else 0)


@click.command()
@data_option
@json_option
def take(data: Path, as_json: bool) -> None:
    """Have the host switch and throttle the nodes again, after `release`.

    Example: wattherd node take --data /var/lib/wattherd
    """
    require_linux("node take")
    from wattherd.setup import release as handback

    print_taken(handback.take(data), data, as_json)


def _by_text(texts: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Return each text with the list of the nodes that have it."""
    nodes = defaultdict(list)
    for name, own in texts.items():
        for text in own:
            nodes[text].append(name)
    return {text: compress(names) for text, names in nodes.items()}


def _show_changes(changes: Mapping[str, Sequence[str]]) -> None:
    lists = {name: ["".join(f"\n  - {words}" for words in own)] for name, own in changes.items() if own}
    for text, nodes in _by_text(lists).items():
        say(f"\nOn {nodes}, wattherd will:{text}")
    say("")


def _say_errors(errors: Mapping[str, Exception]) -> None:
    for text, nodes in _by_text({name: [str(error)] for name, error in errors.items()}).items():
        say(f"Failed: {nodes} {text}.")


def _finish(result: Mapping[str, object], said: str, errors: Mapping[str, Exception], as_json: bool) -> None:
    _say_errors(errors)
    if as_json:
        print_json({**result, "errors": {name: f"{name} {error}" for name, error in errors.items()}})
    else:
        click.echo(said)
    sys.exit(1 if errors else 0)
