"""The `user` commands. They work on the data folder, whether or not the host is running."""

import time
from pathlib import Path

import click

from wattherd.cli.host import data_option
from wattherd.cli.options import json_option, print_json, together
from wattherd.client.http import Client
from wattherd.errors import UserError
from wattherd.store.audit import append_audit
from wattherd.store.records import AuditRecord, HistoryError
from wattherd.web.auth.accounts import HOST_USER, ROLES, Accounts, Role, link_url
from wattherd_scheduler.api.tiers import NORMAL_TIER, TOP_TIER

role_type = click.Choice(ROLES)
common_options = together(data_option, json_option)


def _open_accounts(data: Path) -> Accounts:
    if not (data / "accounts.db").exists():
        raise UserError(f"{data} is not a host's data folder; name it with --data, or run wattherd serve first")
    return Accounts(data)


def _print(as_json: bool, result: object, text: str) -> None:
    if as_json:
        print_json(result)
    else:
        click.echo(text)


def _audit(data: Path, what: str) -> None:
    try:
        append_audit(data, AuditRecord(time.time(), HOST_USER, f"{what}, with wattherd user"))
    except HistoryError as error:
        click.echo(f"It is done, but the audit log does not have it: {error}", err=True)


def _invite(data: Path, name: str, what: str, as_json: bool) -> None:
    link = link_url(Client(data=data).url, _open_accounts(data).reset_password(name), "invitation")
    _audit(data, what)
    _print(as_json, {"name": name, "link": link}, f"{name} chooses a password here, once, within 7 days:\n{link}")


@click.group()
def user() -> None:
    """Manage the page's users and tokens, on the host."""


@user.command("list")
@common_options
def list_users(data: Path, as_json: bool) -> None:
    """List the users and their tokens."""
    accounts = _open_accounts(data)
    found, lines = [], []
    for person in accounts.users():
        tokens = accounts.tokens(person.name)
        found.append({**person._asdict(), "tokens": [token._asdict() for token in tokens]})
        notes = ["no password yet"] * (not person.has_password) + [f"may use {TOP_TIER}"] * person.top_tier
        lines.append(f"{person.name:<20} {person.role:<8} {', '.join(notes)}".rstrip())
        lines += [f"  token {token.id}  {token.label}".rstrip() for token in tokens]
    _print(as_json, found, "\n".join(lines) or "There are no users yet. Add one with wattherd user add.")


@user.command()
@click.argument("name")
@click.option("--role", type=role_type, default="user", show_default=True, help="What they may do.")
@common_options
def add(name: str, role: Role, data: Path, as_json: bool) -> None:
    """Add a user, and print the link at which they choose a password."""
    name = _open_accounts(data).add(name, role).name
    _invite(data, name, f"added {name} as a {role}", as_json)


@user.command()
@click.argument("name")
@common_options
def reset(name: str, data: Path, as_json: bool) -> None:
    """End a user's password, sessions and tokens, and print a link to choose a new one."""
    _invite(data, name, f"reset the password of {name}", as_json)


@user.command("role")
@click.argument("name")
@click.argument("role", type=role_type)
@common_options
def change_role(name: str, role: Role, data: Path, as_json: bool) -> None:
    """Give a user another role."""
    _open_accounts(data).set_role(name, role)
    _audit(data, f"made {name} a {role}")
    _print(as_json, {"name": name, "role": role}, f"{name} is now a {role}.")


@user.command("tier")
@click.argument("name")
@click.argument("tier", type=click.Choice([TOP_TIER, NORMAL_TIER]))
@common_options
def change_tier(name: str, tier: str, data: Path, as_json: bool) -> None:
    """Set the highest tier that a user may give a job. Managers may give any."""
    _open_accounts(data).set_top_tier(name, tier == TOP_TIER)
    _audit(data, f"made {tier} the highest tier of {name}")
    _print(as_json, {"name": name, "tier": tier}, f"The highest tier of {name} is now {tier}.")


@user.command()
@click.argument("name")
@common_options
def remove(name: str, data: Path, as_json: bool) -> None:
    """Remove a user, with their sessions and tokens."""
    _open_accounts(data).remove(name)
    _audit(data, f"removed the user {name}")
    _print(as_json, {"name": name}, f"Removed {name}.")


@user.command()
@click.argument("name", required=False)
@common_options
def link(name: str | None, data: Path, as_json: bool) -> None:
    """Print a one-time sign-in link for NAME, or for the first manager."""
    accounts = _open_accounts(data)
    name = accounts.user(name).name if name else accounts.first_manager().name
    url = link_url(Client(data=data).url, accounts.issue(name, "link"))
    _audit(data, f"made a sign-in link for {name}")
    _print(as_json, {"name": name, "link": url}, f"This signs {name} in, once, within a day:\n{url}")


@user.command()
@click.argument("name")
@click.option("--label", default="", help="What it is for.")
@common_options
def token(name: str, label: str, data: Path, as_json: bool) -> None:
    """Print a new token for NAME, to put in WATTHERD_TOKEN."""
    accounts = _open_accounts(data)
    secret = accounts.issue(accounts.user(name).name, "token", label)
    _audit(data, f'made the token "{label}" for {name}')
    _print(as_json, {"name": name, "token": secret}, secret)


@user.command()
@click.argument("number", type=int)
@common_options
def revoke(number: int, data: Path, as_json: bool) -> None:
    """End the token that `wattherd user list` shows with this NUMBER."""
    ended = _open_accounts(data).revoke(number)
    _audit(data, f'revoked {ended.user}\'s token "{ended.label}"')
    _print(as_json, ended._asdict(), f"Revoked token {number} of {ended.user}.")
