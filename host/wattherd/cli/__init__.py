"""The `wattherd` command. Each topic has a module, which is imported only when one of its commands runs."""

import importlib
import sys

import click
from click.shell_completion import CompletionItem

from wattherd import __version__
from wattherd.errors import UserError

# Each command's module, and its line in the help, which is shown without importing any.
COMMANDS = {
    "demo": ("host", "Run a whole site on this machine: an office day in two minutes, with real jobs."),
    "init": ("site", "Write a commented site file to start from."),
    "check": ("site", "Find the faults in a site file, try each meter, board and node, and run a job."),
    "serve": ("host", "Run the host: control the nodes, run the jobs and serve the web page."),
    "status": ("host", "Show the watts, the limits, each node's state and duty, and why."),
    "simulate": ("simulate", "Show what this site would have done on a recorded load."),
    "decide": ("decide", "Run the controller as a filter of JSON lines."),
    "load": ("load", "Read a meter export, and say what is in it."),
    "learn": ("learn", "Start the host's load profile from a meter export."),
    "report": ("report", "Show the peak, energy, money, CO2 and work, beside three other ways to run the cluster."),
    "submit": ("jobs", "Submit a command or a batch script, and print the job's id."),
    "jobs": ("jobs", "List jobs, with why each waits and the energy that it has used."),
    "logs": ("jobs", "Print what a job wrote to standard output and standard error."),
    "wait": ("jobs", "Wait for jobs to end, bring back their outputs, and exit with their status."),
    "cancel": ("jobs", "End jobs, or single tasks of an array (12_3)."),
    "hold": ("steering", "Keep jobs from starting until they are released."),
    "release": ("steering", "Let held jobs start."),
    "update": ("steering", "Change the options of jobs that have not ended."),
    "requeue": ("steering", "Run the failed tasks of jobs again, and what depended on them."),
    "usage": ("usage", "Show core-hours, GPU-hours, energy, money and CO2 by user, account and month."),
    "shell": ("shell", "Open a terminal on a node."),
    "shims": ("shims", "Write look-alikes of sbatch, squeue and five more, for tools that expect Slurm."),
    "throttle": ("throttle", "Let a command and all its children run for only a share of the time."),
    "meter": ("meter", "Find out which meter is at an address, and add it to the site file."),
    "cap": ("cap", "Hold this machine's cards and processors to a budget, until Ctrl-C puts their limits back."),
    "node": ("node", "Add, hold, measure and remove nodes."),
    "slurm": ("slurm", "Hand the nodes back to Slurm, or take them again."),
    "board": ("board", "Flash, check and replace the boards that read meters and switch nodes."),
    "cloud": ("cloud", "Cloud capacity for jobs that cannot wait."),
    "user": ("user", "Manage the page's users and tokens, on the host."),
    "service": ("operations", "Print a systemd unit that runs the host, with a watchdog."),
    "backup": ("operations", "Copy the data folder and the site file into one zip file."),
    "restore": ("operations", "Put a backup into the data folder."),
    "reset": ("operations", "Start a part of the data folder afresh, such as jobs or history.db."),
    "completion": ("operations", "Print the script with which a shell completes commands and options."),
}
LINUX_ONLY = {"demo", "serve", "throttle", "cap", "slurm", "service", "backup", "restore", "reset"}


def require_linux(command: str) -> None:
    """Refuse a command of the host's on another system, before it imports what that system lacks."""
    if sys.platform != "linux":
        raise UserError(f"wattherd {command} needs Linux; run it on the host")


class LazyGroup(click.Group):
    """Imports a command's module only when the command is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name in LINUX_ONLY:
            require_linux(cmd_name)
        module = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in COMMANDS.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [CompletionItem(name, help=line) for name, (_, line) in COMMANDS.items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="wattherd")
def wattherd() -> None:
    """Run a compute cluster in the power that its building is not using."""


def main() -> None:
    try:
        wattherd(prog_name="wattherd")
    except UserError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
