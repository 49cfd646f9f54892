"""The command `wattherd shims`, which writes the look-alikes of Slurm's commands."""

import os
import shlex
import sys
from pathlib import Path

import click

from wattherd.errors import UserError
from wattherd_scheduler.util.files import write_atomically

NAMES = ("sbatch", "squeue", "scancel", "sacct", "sinfo", "scontrol", "srun")
HEAD = "#!/bin/sh\n# A look-alike of a Slurm command, written by `wattherd shims`.\n"


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--hide-slurm", is_flag=True, help="Write them even if they would come before a real Slurm on the PATH.")
def shims(folder: Path, hide_slurm: bool) -> None:
    """Write sbatch, squeue, scancel, sacct, sinfo, scontrol and srun into a folder, for tools that expect Slurm.

    Example: wattherd shims ~/wattherd-bin
    """
    folder = folder.absolute()
    if taken := [folder / name for name in NAMES if is_another_program(folder / name)]:
        raise UserError(f"{taken[0]} is not one of wattherd's, and is never replaced; choose another folder")
    search_path = [Path(entry).resolve() for entry in os.get_exec_path()]
    is_on_path = folder.resolve() in search_path
    later = search_path[search_path.index(folder.resolve()) :] if is_on_path else search_path
    real = next((entry / name for entry in later for name in NAMES if is_another_program(entry / name)), None)
    if real and is_on_path and not hide_slurm:
        raise UserError(f"{folder} comes before {real} on the PATH; choose another folder, or give --hide-slurm")
    # With -E and -P, neither a job's PYTHONPATH nor its folder can stand in for wattherd's own modules.
    text = f'{HEAD}exec {shlex.quote(sys.executable)} -E -P -m wattherd.shims "$0" "$@"\n'
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in NAMES:
            write_atomically(folder / name, os.fsencode(text), mode=0o755)
    except OSError as error:
        raise UserError(f"cannot write into {folder}: {error.strerror}; choose a folder of your own") from None
    click.echo(f"Wrote {', '.join(NAMES)} into {folder}.")
    if not is_on_path:
        click.echo(f'To use them: export PATH={shlex.quote(str(folder))}:"$PATH"')
    if real:
        click.echo(f"While that folder is on the PATH, it hides the real Slurm in {real.parent}.")


def is_another_program(path: Path) -> bool:
    """Say whether something other than one of the look-alikes is at this path."""
    try:
        with path.open("rb") as file:
            return file.read(len(HEAD)) != HEAD.encode()
    except OSError:
        return os.path.lexists(path)
