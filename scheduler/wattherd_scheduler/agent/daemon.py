"""The agent's process: its socket, the host's lease, and its end."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from wattherd_scheduler.agent.attempt import AgentContext
from wattherd_scheduler.agent.board_client import BoardClient
from wattherd_scheduler.agent.gang.folder import remove_leftovers
from wattherd_scheduler.agent.governed import GovernedWork
from wattherd_scheduler.agent.hardware import NodeHardware, NodeWork
from wattherd_scheduler.agent.outbox import Outbox
from wattherd_scheduler.agent.slurm.throttle import SlurmThrottle
from wattherd_scheduler.agent.task_runner import TaskRunner
from wattherd_scheduler.protocol import messages
from wattherd_scheduler.protocol.channel import LEASE_SECONDS, Channel
from wattherd_scheduler.protocol.framing import Frame
from wattherd_scheduler.protocol.gang import Introduce
from wattherd_scheduler.protocol.hardware import HardwareReport, SetLimits
from wattherd_scheduler.protocol.messages import VERSION, Settings, Welcome
from wattherd_scheduler.protocol.terminal import TerminalRequest
from wattherd_scheduler.system.agent_dir import AgentDir
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.system.machine import Machine, memory_bytes
from wattherd_scheduler.system.policy import NodePolicy
from wattherd_scheduler.throttle import Throttle, ThrottleError

log = logging.getLogger(__name__)
_MIN_FALLBACK = 0.01
_HEARTBEAT_SECONDS = 0.25
_SURVEY_SECONDS = 3.0
_STOP_GRACE_SECONDS = 25.0
_SIGNAL_GRACE_SECONDS = 10.0
_THAW_SECONDS = 300.0
"""Tasks that were frozen for a suspend go on after so long awake with no host."""


def serve(node: str, home: AgentDir, build: str) -> None:
    """Be the folder's agent until a signal or a board ends it."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.raiseExceptions = False  # a full disk is no cause to write more
    home.make()
    lock = home.claim()
    if lock is None:
        raise OSError(f"another agent runs in {home.folder}")
    remove_leftovers(home)
    for folder in (home.work, home.spool):
        shutil.rmtree(folder, ignore_errors=True)
    home.make()
    try:
        throttle = Throttle(duty=0.0, kill_orphans=True)
    except ThrottleError as error:
        raise OSError(str(error)) from error
    with lock, throttle:
        Daemon(AgentContext(node, home, throttle, Machine(), Outbox(home)), build).run()


def _in_background(target: Callable[..., object], *arguments: Any) -> None:
    threading.Thread(target=target, args=arguments, daemon=True).start()


class Daemon:
    """Serves one host at a time, and passes its messages on to the task runner and the throttles."""

    def __init__(self, context: AgentContext, build: str) -> None:
        self._context = context
        self._build = build
        self._runner = TaskRunner(context)
        self._slurm = SlurmThrottle(context.name)
        self._board = BoardClient(self._obey_board, may_stop=lambda: not self._pinned and self._slurm.may_stop())
        self._started = self._host_seen = time.monotonic()
        self._fallback = _MIN_FALLBACK
        self._pinned = ""
        self._channel: Channel | None = None
        self._lock = threading.RLock()
        self._is_configured = self._is_stopping = self._must_end = False
        self._is_under_slurm = self._is_vacated = False
        self._limits = SetLimits()
        self._governed = GovernedWork(context.home)
        self._hardware = NodeHardware(context.cards, self._governed, self._work, self._report_hardware)
        self._handlers: dict[type[messages.Message], Callable[[Any], object]] = {
            Settings: self._take_settings,
            messages.SetDuty: self._set_duty,
            SetLimits: self._set_limits,
            messages.JobFile: self._runner.take_file,
            messages.DescribeJob: self._runner.take_job,
            messages.RunTask: self._runner.take_task,
            Introduce: self._runner.introduce,
            messages.Standby: self._runner.stand_by,
            messages.Save: self._runner.save,
            messages.Signal: self._runner.send_signal,
            TerminalRequest: lambda request: _in_background(self._runner.serve_terminal, request),
            messages.Evict: self._runner.evict,
            messages.Drop: self._runner.drop,
            messages.Vacate: self._vacate,
            messages.ControlSlurm: self._control_slurm,
        }

    def run(self) -> None:
        home = self._context.home
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_must_end", True))
        if stored := home.settings():
            self._configure(Settings.from_header(stored))
        _in_background(self._survey)
        _in_background(self._accept, home.listen())
        next_tick = 0.0
        while not self._must_end and home.lock.exists():
            time.sleep(0.02)
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _HEARTBEAT_SECONDS
                self._tick()
        self._context.is_ending.set()
        self._hand_over("its agent was told to end", _SIGNAL_GRACE_SECONDS, may_finish=False)
        self._runner.close()
        self._governed.close()
        self._hardware.close()
        self._slurm.close()
        self._board.close()

    def _accept(self, server: socket.socket) -> None:
        while True:
            try:
                _in_background(self._serve_host, Channel(server.accept()[0], self._context.home.spool))
            except OSError:  # out of files, for now
                time.sleep(_HEARTBEAT_SECONDS)

    def _serve_host(self, channel: Channel) -> None:
        try:
            channel.read(lambda frames: self._receive(channel, frames))
        except OSError as error:
            log.warning("the connection to the host broke: %s", error)
        except Exception:
            log.exception("a message from the host could not be taken")
        with self._lock:
            if self._channel is channel:
                self._channel = self._context.outbox.channel = None
                self._set_limits(self._limits.safe())
                self._context.throttle.set_duty(self._fallback)
                self._slurm.fall_back(self._fallback)
                self._pace_governed()
                self._runner.start_more()

    def _receive(self, channel: Channel, frames: list[Frame]) -> None:
        with self._lock:
            for frame in frames:
                if frame.kind == Welcome.KIND:
                    self._welcome(channel, Welcome.from_header(frame.fields))
                elif channel is self._channel and (message := messages.parse(frame)):
                    self._handlers[type(message)](message)
            self._runner.start_more()

    def _welcome(self, channel: Channel, message: Welcome) -> None:
        context = self._context
        why = "is stopping" if self._is_stopping else ""
        if message.version != VERSION:
            why = f"speaks version {VERSION} of the protocol, not {message.version}; restart the node"
        elif message.node != context.name:
            why = f"belongs to the node {context.name}; give each node its own address or folder"
        if why:
            channel.send([messages.Refused(why, VERSION)])
            threading.Timer(_HEARTBEAT_SECONDS, channel.close).start()
            return
        if self._channel:
            self._channel.close()
        self._channel = channel
        self._is_under_slurm, self._is_vacated = message.queue == messages.SLURM_QUEUE, False
        if context.home.settings().get("queue") != message.queue:
            self._runner.forget_all()
            self._save_settings({"queue": message.queue})
        self._runner.reopen()
        age = time.monotonic() - self._started
        hello = messages.Hello((), memory_bytes() >> 20, os.uname().machine, age, self._build, messages.FEATURES)
        context.outbox.connect(channel, hello)

    def _take_settings(self, settings: Settings) -> None:
        self._configure(settings)
        self._save_settings({**settings.header(), "gpus": settings.gpus})

    def _save_settings(self, changes: dict[str, Any]) -> None:
        try:
            self._context.home.save_settings(changes)
        except OSError as error:
            log.warning("the settings cannot be saved: %s", error)

    def _configure(self, settings: Settings) -> None:
        self._context.settings = settings
        self._context.machine.configure(settings.system)
        self._board.configure(settings.system.get("board"))
        with contextlib.suppress(NodeError):  # every task is refused with this error
            policy = NodePolicy.from_json(settings.system)._replace(gpus=settings.gpus or 0)
            self._governed.configure(policy.govern)
            self._hardware.configure(policy)
        self._is_configured = True

    def _set_duty(self, message: messages.SetDuty) -> None:
        self._fallback = max(message.fallback or self._fallback, _MIN_FALLBACK)
        self._context.throttle.set_duty(message.duty)
        self._pace_governed()

    def _set_limits(self, message: SetLimits) -> None:
        self._limits = message
        self._hardware.set_limits(message)
        self._context.speed = self._slurm.speed = message.speed

    def _control_slurm(self, message: messages.ControlSlurm) -> None:
        self._slurm.obey(message.fields)
        self._pace_governed()

    def _pace_governed(self) -> None:
        """Give governed work the node's duty. On a node that is about to stop it runs freely, to end in good order."""
        duty = self._slurm.duty if self._is_under_slurm else self._context.throttle.duty
        self._governed.set_duty(1.0 if self._is_vacated or self._is_stopping else duty)

    def _work(self) -> NodeWork:
        slurm_jobs, progress = self._slurm.jobs_by_pid(), self._runner.overall_progress()
        return NodeWork(slurm_jobs, progress, is_in_use=bool(self._pinned), has_tasks=bool(self._runner.pids()))

    def _report_hardware(self, report: HardwareReport) -> None:
        if channel := self._channel:
            channel.send_first(report)
        self._runner.start_more()  # a task may have waited for the cards to be found

    def _vacate(self, message: messages.Vacate) -> None:
        self._is_vacated = True
        self._pace_governed()
        _in_background(self._runner.vacate(message.grace, message.freeze, may_finish=True))

    def _tick(self) -> None:
        context, channel, now = self._context, self._channel, time.monotonic()
        if channel:
            self._host_seen = now
            if now - channel.heard > LEASE_SECONDS:
                channel.close()
            progress = self._runner.progress()
            channel.send_first(messages.Heartbeat(self._pinned, context.can_dump, progress, self._slurm.report()))
        elif now - self._host_seen > _THAW_SECONDS and not self._is_stopping:
            self._runner.reopen()
            if self._is_vacated:
                self._is_vacated = False
                self._pace_governed()
        self._runner.tick(has_host=channel is not None)
        context.outbox.persist(older_than=2.0)
        context.home.trim_log()

    def _survey(self) -> None:
        """Keep finding out whether the machine is in use and whether CRIU works, both of which are slow to ask."""
        context = self._context
        while True:
            try:
                if self._is_configured:
                    ours = [*self._runner.pids(), *self._slurm.sessions(), *self._governed.sessions]
                    self._pinned = context.machine.pinned(ours) or self._hardware.pinned
                    context.machine.keep_awake(bool(self._runner.pids() or self._slurm.report()))
                    with context.throttle.spawning:
                        context.can_dump = context.machine.can_dump()
            except Exception:
                log.exception("the machine could not be surveyed")
            time.sleep(_SURVEY_SECONDS if self._is_configured else _HEARTBEAT_SECONDS)

    def _hand_over(self, reason: str, grace_seconds: float, may_finish: bool) -> None:
        """Give every task to the host, or to the disk."""
        outbox = self._context.outbox
        with self._lock:
            self._is_stopping = True
            self._pace_governed()
            outbox.send(messages.Leaving(reason, grace_seconds))
            finish = self._runner.vacate(grace_seconds, freeze=False, may_finish=may_finish)
        finish()
        outbox.await_empty(timeout=2.0)
        outbox.persist(older_than=0.0)

    def _obey_board(self) -> None:
        """Hand the tasks over and switch the node off, at its board's order."""
        if self._context.settings.system.get("local"):  # such a node is its agent, and no machine goes off
            self._must_end = True
            return
        self._context.machine.answer("may_stop", {})
        try:
            self._slurm.save_all(_SIGNAL_GRACE_SECONDS)
            self._hand_over("its board said so", _STOP_GRACE_SECONDS, may_finish=True)
            self._context.machine.answer("power_off", {})
        finally:
            with self._lock:
                self._is_stopping = False
                if self._channel:
                    self._channel.close()
