"""The `service`, `backup`, `restore`, `reset` and `completion` commands."""

import os
import re
import time
from pathlib import Path

import click
from click.core import ParameterSource

from wattherd.cli.host import data_option
from wattherd.cli.options import json_option, print_json, site_option
from wattherd.client.http import DEFAULT_LISTEN
from wattherd.common.formatting import count, some
from wattherd.errors import UserError

PATH = click.Path(path_type=Path)


@click.command()
@click.option("--site", type=PATH, default="/etc/wattherd/site.toml", show_default=True, help="The site file.")
@click.option("--data", type=PATH, default="/var/lib/wattherd", show_default=True, help="The data folder.")
@click.option("--listen", default=DEFAULT_LISTEN, show_default=True, metavar="HOST:PORT", help="Where the page is.")
@click.option("--user", default="wattherd", show_default=True, help="The account that the host runs as.")
@json_option
def service(site: Path, data: Path, listen: str, user: str, as_json: bool) -> None:
    """Print a systemd unit that runs the host, with a watchdog.

    Example: wattherd service --listen 0.0.0.0:8080 | sudo tee /etc/systemd/system/wattherd.service
    """
    from wattherd.common.address import parse_listen
    from wattherd.server.systemd import unit

    parse_listen(listen)
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}", user):
        raise UserError(f"--user {user[:40]!r} is not an account's name; give one such as wattherd")
    text = unit(Path(os.path.abspath(site)), Path(os.path.abspath(data)), listen.strip(), user)
    if as_json:
        print_json({"unit": text})
    else:
        click.echo(text, nl=False)


@click.command()
@click.argument("file", type=PATH)
@site_option
@data_option
@json_option
def backup(file: Path, site_path: Path, data: Path, as_json: bool) -> None:
    """Copy the data folder and the site file into one zip file. The host may be running.

    The file holds the boards' keys and the host's token, and only you can read it.

    Example: wattherd backup --site /etc/wattherd/site.toml --data /var/lib/wattherd /backup/lab.zip
    """
    from wattherd.store.backup import back_up

    has_site = os.path.isfile(site_path)
    if not has_site and click.get_current_context().get_parameter_source("site_path") != ParameterSource.DEFAULT:
        raise UserError(f"there is no site file {site_path}; correct --site")
    taken = back_up(data, site_path if has_site else None, file)
    if as_json:
        print_json(taken._asdict())
        return
    click.echo(f"Saved {count(taken.files, 'file')} in {taken.file} ({taken.bytes / 1e6:,.1f} MB).")
    if not has_site:
        click.echo("The site file is not among them; name it with --site.")


@click.command()
@click.argument("file", type=PATH)
@site_option
@data_option
@click.option("--only", multiple=True, metavar="NAME", help="Just this part, such as history.db or jobs.")
@json_option
def restore(file: Path, site_path: Path, data: Path, only: tuple[str, ...], as_json: bool) -> None:
    """Put a backup into the data folder. Stop the host first.

    What it replaces is set aside, not deleted. The site file is written only where there is none.

    Example: wattherd restore --site /etc/wattherd/site.toml --data /var/lib/wattherd /backup/lab.zip
    """
    from wattherd.store.backup import restore as put_back

    done = put_back(file, data, site_path, [name.rstrip("/") for name in only])
    if as_json:
        print_json(done._asdict())
        return
    taken = time.strftime("%Y-%m-%d %H:%M", time.localtime(done.taken))
    click.echo(f"Restored {some(done.parts, 20)} in {data}, as of {taken}.")
    if done.set_aside:
        click.echo(f"What was there is in {done.set_aside}; remove it when all is well.")
    if done.site:
        click.echo(f"The backup's site file is now {done.site}.")


@click.command()
@click.argument("parts", nargs=-1, required=True, metavar="NAME...")
@data_option
@json_option
def reset(parts: tuple[str, ...], data: Path, as_json: bool) -> None:
    """Start a part of the data folder afresh, such as jobs or history.db. Stop the host first.

    What is left of it is set aside, not deleted.

    Example: wattherd reset --data /var/lib/wattherd jobs
    """
    from wattherd.store.backup import reset as start_afresh

    names = [name.rstrip("/") for name in parts]
    aside = start_afresh(data, names)
    if as_json:
        print_json({"parts": names, "set_aside": str(aside) if aside else None})
        return
    click.echo(f"The host will start without {some(names, 20)}.")
    if aside:
        click.echo(f"What was there is in {aside}; remove it when all is well.")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script with which a shell completes commands and options.

    Example: eval "$(wattherd completion bash)"
    """
    from click.shell_completion import get_completion_class

    root = click.get_current_context().find_root().command
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(root, {}, "wattherd", "_WATTHERD_COMPLETE").source())
