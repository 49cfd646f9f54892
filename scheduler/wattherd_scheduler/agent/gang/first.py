"""A gang's attempt on its first node, which runs the command and speaks for all the nodes."""

from __future__ import annotations

import json
import socket
import threading
import time
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from wattherd_scheduler.agent import batch
from wattherd_scheduler.agent.attempt import AgentContext, AgentJob, AttemptEnd
from wattherd_scheduler.agent.command import CommandAttempt
from wattherd_scheduler.agent.gang import handshake, variables
from wattherd_scheduler.agent.gang.folder import NODES_FILE, GangFolder, new_name
from wattherd_scheduler.agent.gang.link import PACE_SECONDS, Link, PeerLost
from wattherd_scheduler.agent.gang.peers import GangCheckpointFolder, ask_all, tell_all
from wattherd_scheduler.protocol import gang
from wattherd_scheduler.protocol.channel import fresh_path
from wattherd_scheduler.protocol.messages import RunTask, Signal
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.throttle import Tree
from wattherd_scheduler.util import merge

_ASSEMBLE_SECONDS = 60.0
"""The gang has so long to come together. The host gives up a lost node sooner, so that is not taken for a firewall."""
_RETRY_SECONDS = 0.5


class FirstAttempt(CommandAttempt):
    """Begins once every member has joined. It leaves when any node must, and is never frozen or dumped."""

    _gang_folder: GangFolder | None = None

    def __init__(self, context: AgentContext, job: AgentJob, order: RunTask, checkpoint: Path | None) -> None:
        super().__init__(context, job, order, checkpoint)
        assert order.gang
        self._addresses = dict(order.gang)
        self._introductions: dict[str, gang.Introduce] = {}
        self._links: list[Link] = []
        self._paces: dict[str, gang.Pace] = {}
        self._gang_variables: dict[str, str] = {}
        self._news = threading.Event()

    @property
    def can_save(self) -> bool:
        return self._folder is not None

    def introduce(self, message: gang.Introduce) -> None:
        self._introductions[message.node] = message
        self._news.set()

    def evict(self, deadline: float, freeze: bool, may_finish: bool, keeps_duty: bool = False) -> None:
        super().evict(deadline, False, may_finish, keeps_duty)

    def send_signal(self, name: str, target: str) -> bool:
        if target != "shell":
            tell_all(self._links, Signal(*self.report.key, name, target))
        return super().send_signal(name, target)

    def terminate(self, output: int) -> None:
        if not self._is_cancelled:  # the host tells every node of a cancel
            tell_all(self._links, Signal(*self.report.key, "TERM", "all"))
        super().terminate(output)

    def finish(self, end: AttemptEnd, outputs: Path | None = None) -> None:
        super().finish(end, outputs)
        for link in self._links:
            link.close()
        if self._gang_folder:
            self._gang_folder.remove()

    def new_folder(self, name: str) -> Path:
        assert self._gang_folder
        self._own_folder = self._gang_folder.path
        return self._gang_folder.make(name)

    def pack(
        self, folder: Path, patterns: Sequence[str], owner: int | None, skipped: Collection[str] = ()
    ) -> tuple[Path, set[str]]:
        """Pack the folder as it would be if all nodes had shared it."""
        assert self._gang_folder
        answers = ask_all(self._links, gang.Collect(folder.name, patterns), gang.Collected)
        named = list(zip((link.name for link in self._links), answers))  # noqa: B905
        parts = [merge.Changes(name, answer.file, answer.deleted) for name, answer in named if answer.file]
        try:
            if errors := [f"on {name}, {answer.error}" for name, answer in named if answer.error]:
                raise OSError(errors[0])
            path, unmatched = super().pack(folder, patterns, owner, skipped)
            unmatched = unmatched.intersection(*(answer.unmatched for answer in answers))
            return self._merge(path, folder.name, parts) if parts else path, unmatched
        finally:
            for part in parts:
                part.archive.unlink()

    def _merge(self, own: Path, part: str, changes: Sequence[merge.Changes]) -> Path:
        assert self._gang_folder
        path = fresh_path(self.context.home.spool)
        try:
            clashes = merge.merge(own, self._gang_folder.compare(part)[0], changes, path)
            if clashes and part == "checkpoint":
                raise OSError(f"several nodes wrote their own {clashes[0]}; give each rank's file its own name")
        except OSError:
            path.unlink(missing_ok=True)
            raise
        finally:
            own.unlink()
        if clashes:
            self.note(f"several nodes wrote their own {', '.join(clashes[:5])}; the others' end in the node's name")
        return path

    def _supervise(self) -> AttemptEnd:
        self.account, _ = self.job.identify(self.context)
        self._gang_folder = GangFolder(new_name(), self.context.home)
        try:
            if not self._assemble(self._gang_folder):
                return AttemptEnd("returned")
            end = super()._supervise()
            return self._confirm(end) if end.outcome == "exited" and not end.final else end
        except PeerLost as lost:
            if self._has_spawned:
                return self._broken(str(lost))
            while self._is_assembling():  # a member that refused the job is telling the host why
                self._news.wait(_RETRY_SECONDS)
            return AttemptEnd("returned")

    def _is_assembling(self) -> bool:
        self._news.clear()
        return not (self._is_cancelled or self.deadline) and time.monotonic() < self.arrived + _ASSEMBLE_SECONDS

    def _wake(self) -> None:
        self._news.set()
        super()._wake()

    def _assemble(self, folder: GangFolder) -> bool:
        """Connect to every member, and write what the launchers need. Return False if the host has called it off."""
        for name in list(self._addresses)[1:]:
            connection = self._connect(name)
            if connection is None:
                return False
            take_pace = partial(self._take_pace, name)
            self._links.append(Link(name, connection, self.context.home.spool, self._own_pace, take_pace, lambda: None))
        own_address = self._links[0].own_address
        self._addresses = {self.context.name: own_address, **{link.name: link.address for link in self._links}}
        self._write_launcher_files(folder, ask_all(self._links, gang.Join(folder.path.name), gang.Joined))
        with handshake.listen(own_address) as spare:
            port = spare.getsockname()[1]
        self._gang_variables = variables.of_gang(self.job.fields, self._addresses, folder.path, port)
        self._gang_variables.update(variables.of_node(self.context.name, 0))
        return True

    def _connect(self, name: str) -> socket.socket | None:
        address, failure = self._addresses[name], None
        while self._is_assembling():
            if known := self._introductions.get(name):
                try:
                    return handshake.connect(address, known.port, known.secret, timeout=3.0)
                except OSError as error:
                    failure = f"cannot reach {name} at {address}, port {known.port} ({error.strerror or error})"
            self._news.wait(_RETRY_SECONDS)
        if failure and not (self._is_cancelled or self.deadline):
            raise NodeError(f"{failure}; let the nodes' firewalls pass all TCP ports between them")
        return None

    def _write_launcher_files(self, folder: GangFolder, shells: Sequence[gang.Joined]) -> None:
        nodes = [{"name": name, "address": address} for name, address in self._addresses.items()]
        for place, shell in enumerate(shells, 1):
            nodes[place].update(shell.header())
        files = variables.host_files(list(self._addresses.values()), variables.ranks_per_node(self.job.fields))
        for name, text in {**files, NODES_FILE: json.dumps(nodes)}.items():
            folder.write(name, text, self.account)
        folder.write_remote_shell(self.account)

    def _lay_out_inputs(self) -> Path:
        assert self._gang_folder
        path = super()._lay_out_inputs()
        self._gang_folder.note_laid_out(path.name)
        return path

    def _spawn(self, folder: str, own_variables: dict[str, str], script: list[str]) -> Tree:
        if self._kept and not self._is_preparing:
            self._spread(self._kept)
        defaults = {**batch.MPI_WITHOUT_SLURM, **variables.MPI_DEFAULTS}
        self.environment = {**defaults, **self.environment, **self._slurm_variables(), **self._gang_variables}
        tree = super()._spawn(folder, own_variables, script)
        tree.align(0.0, self._gang_duty())
        return tree

    def _spread(self, kept: Path) -> None:
        """Give every member the checkpoint, with what was prepared."""
        assert self._gang_folder
        file = self.checkpoint or super().pack(kept, ["*"], self.account.uid)[0]
        try:
            ask_all(self._links, gang.Spread(file), gang.Surveyed)
        finally:
            file.unlink()
        self._gang_folder.note_laid_out(kept.name)
        if self._folder:
            self._folder = GangCheckpointFolder(kept, self._links)

    def _slurm_variables(self) -> dict[str, str]:
        own = super()._slurm_variables()
        return {**own, **variables.for_slurm(self.job.fields, list(self._addresses), int(own["SLURM_CPUS_ON_NODE"]))}

    def _gang_duty(self) -> float:
        return min([self.context.throttle.duty, *(pace.duty for pace in list(self._paces.values()))])

    def _own_pace(self) -> gang.Pace:
        return gang.Pace(time.monotonic(), self._gang_duty(), self.tree.own_duty if self.tree else None)

    def _take_pace(self, name: str, pace: gang.Pace) -> None:
        self._paces[name] = pace
        if tree := self.tree:
            tree.align(0.0, min(each.duty for each in list(self._paces.values())))
        if pace.leave_in is not None:
            self.evict(time.monotonic() + pace.leave_in - PACE_SECONDS, False, pace.may_finish)

    def _watch(self, tree: Tree) -> AttemptEnd | None:
        for link in self._links if not self._is_cancelled else ():
            if link.is_lost or (link.name in self._paces and self._paces[link.name].failure):
                return self._broken(link.name)
        return super()._watch(tree)

    def _broken(self, name: str) -> AttemptEnd:
        """Return the end that follows from the loss of a member, which is no failure unless its ranks caused it."""
        if name in self._paces and (failure := self._paces[name].failure):
            return AttemptEnd("exited", failure.exit_code, f"{failure.why}, on {name}", final=True)
        return AttemptEnd("evicted", why=f"lost touch with {name}, so all ranks were ended")

    def _confirm(self, end: AttemptEnd) -> AttemptEnd:
        """Believe the command's status only if every node outlived it, since the loss of one ends a launcher too."""
        surveys = ask_all(self._links, gang.Survey(), gang.Surveyed)
        ending = [link.name for link, survey in zip(self._links, surveys) if survey.is_ending]  # noqa: B905
        return self._broken(ending[0]) if ending and end.exit_code and not self.was_told_to_stop else end

    def _pack_outputs(self, end: AttemptEnd) -> tuple[AttemptEnd, Path | None]:
        try:
            return super()._pack_outputs(end)
        except PeerLost as lost:
            return end if end.final else self._broken(str(lost)), None
