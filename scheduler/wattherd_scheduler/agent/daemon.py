"""The agent's process: its socket, the host's lease, and its end."""

from __future__ import annotations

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
from wattherd_scheduler.agent.outbox import Outbox
from wattherd_scheduler.agent.slurm.throttle import SlurmThrottle
from wattherd_scheduler.agent.task_runner import TaskRunner
from wattherd_scheduler.protocol.channel import LEASE_SECONDS, Channel
from wattherd_scheduler.protocol.framing import VERSION, Frame
from wattherd_scheduler.system import Machine
from wattherd_scheduler.system.agent_dir import AgentDir
from wattherd_scheduler.throttle import Throttle, ThrottleError

log = logging.getLogger(__name__)
_LEAST_FALLBACK = 0.01
_BEAT_SECONDS = 0.25
_SURVEY_SECONDS = 3.0
_STOP_GRACE_SECONDS = 25.0
_SIGNAL_GRACE_SECONDS = 10.0
_THAW_SECONDS = 300.0
"""Tasks that were frozen for a suspend go on after so long awake with no host."""


def serve(node: str, home: AgentDir) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.raiseExceptions = False  # a full disk is no cause to write more
    home.make()
    lock = home.claim()
    if lock is None:
        raise OSError(f"another agent runs in {home.folder}")
    for folder in (home.work, home.spool):
        shutil.rmtree(folder, ignore_errors=True)
    home.make()
    try:
        throttle = Throttle(duty=0.0, kill_orphans=True)
    except ThrottleError as error:
        raise OSError(str(error)) from error
    with lock, throttle:
        Daemon(AgentContext(node, home, throttle, Machine(), Outbox(home))).run()


def _in_background(target: Callable[..., object], *arguments: Any) -> None:
    threading.Thread(target=target, args=arguments, daemon=True).start()


class Daemon:
    def __init__(self, site: AgentContext) -> None:
        self._site = site
        self._shop = TaskRunner(site)
        self._warden = SlurmThrottle(site.name)
        self._codes = BoardClient(
            stop=self._obey_stop_code, may_stop=lambda: not self._pinned and self._warden.may_stop()
        )
        self._born = self._host_seen = time.monotonic()
        self._fallback = _LEAST_FALLBACK
        self._pinned = ""
        self._link: Channel | None = None
        self._lock = threading.RLock()
        self._is_stopping = False
        self._must_end = False
        self._handlers: dict[str, Callable[[Frame], object]] = {
            "settings": self._settings,
            "duty": self._duty,
            "file": self._shop.take_file,
            "job": self._shop.take_job,
            "run": self._shop.take_task,
            "standby": self._shop.stand_by,
            "save": self._shop.save,
            "evict": self._shop.evict,
            "drop": self._shop.drop,
            "vacate": self._vacate,
            "slurm": lambda message: self._warden.obey(message.fields),
        }

    def run(self) -> None:
        home = self._site.home
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_must_end", True))
        self._configure(home.settings())
        _in_background(self._survey)
        _in_background(self._accept, home.listen())
        beat = 0.0
        while not self._must_end and home.lock.exists():
            time.sleep(0.02)
            if time.monotonic() >= beat:
                beat = time.monotonic() + _BEAT_SECONDS
                self._beat()
        self._hand_over("its agent was told to end", _SIGNAL_GRACE_SECONDS, is_patient=False)
        self._shop.close()
        self._warden.close()
        self._codes.close()

    def _accept(self, server: socket.socket) -> None:
        while True:
            try:
                _in_background(self._talk, Channel(server.accept()[0], self._site.home.spool))
            except OSError:  # out of files, for now
                time.sleep(_BEAT_SECONDS)

    def _talk(self, link: Channel) -> None:
        try:
            link.read(lambda messages: self._hear(link, messages))
        except OSError as error:
            log.warning("the link to the host broke: %s", error)
        except Exception:
            log.exception("a message from the host could not be taken")
        with self._lock:
            if self._link is link:
                self._link = self._site.outbox.link = None
                self._site.throttle.set_duty(self._fallback)
                self._warden.fall_back(self._fallback)
                self._shop.start_more()

    def _hear(self, link: Channel, messages: list[Frame]) -> None:
        with self._lock:
            for message in messages:
                if message.kind == "welcome":
                    self._welcome(link, message)
                elif link is self._link:
                    self._handlers[message.kind](message)
            self._shop.start_more()

    def _welcome(self, link: Channel, message: Frame) -> None:
        site = self._site
        why = "is stopping" if self._is_stopping else ""
        if message["version"] != VERSION:
            why = f"speaks version {VERSION} of the protocol, not {message['version']}; restart the node"
        elif message["node"] != site.name:
            why = f"belongs to the node {site.name}; give each node its own address or folder"
        if why:
            link.send([Frame("refused", {"why": why})])
            threading.Timer(_BEAT_SECONDS, link.close).start()
            return
        if self._link:
            self._link.close()
        self._link = link
        if site.home.settings().get("queue") != message["queue"]:
            self._shop.forget_all()
            self._remember({"queue": message["queue"]})
        self._shop.reopen()
        memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
        facts = {"memory_mb": memory_mb, "arch": os.uname().machine, "age": time.monotonic() - self._born}
        site.outbox.connect(link, facts)

    def _settings(self, message: Frame) -> None:
        self._configure(message.fields)
        self._remember(message.fields)

    def _remember(self, settings: dict[str, Any]) -> None:
        try:
            self._site.home.save_settings(settings)
        except OSError as error:
            log.warning("the settings cannot be saved: %s", error)

    def _configure(self, settings: dict[str, Any]) -> None:
        self._site.settings = settings
        self._site.system.configure(settings.get("system", {}))
        self._codes.configure(settings.get("system", {}).get("board"))

    def _duty(self, message: Frame) -> None:
        """A host that has just started knows no fallback yet."""
        self._fallback = max(message["fallback"] or self._fallback, _LEAST_FALLBACK)
        self._site.throttle.set_duty(message["duty"])

    def _vacate(self, message: Frame) -> None:
        _in_background(self._shop.vacate(message["grace"], message["freeze"], is_patient=True))

    def _beat(self) -> None:
        link, now = self._link, time.monotonic()
        if link:
            self._host_seen = now
            if now - link.heard > LEASE_SECONDS:
                link.close()
            news = {"pinned": self._pinned, "can_dump": self._site.can_dump, "progress": self._shop.progress()}
            link.send_first(Frame("news", {**news, "slurm": self._warden.report()}))
        elif now - self._host_seen > _THAW_SECONDS and not self._is_stopping:
            self._shop.reopen()
        self._shop.tend(has_host=link is not None)
        self._site.outbox.keep(older_than=2.0)
        self._site.home.trim_log()

    def _survey(self) -> None:
        site = self._site
        while True:
            try:
                if site.settings:
                    self._pinned = site.system.pinned([*self._shop.pids(), *self._warden.sessions()]) or ""
                    with site.throttle.spawning:
                        site.can_dump = site.system.can_dump()
            except Exception:
                log.exception("the machine could not be surveyed")
            time.sleep(_SURVEY_SECONDS if site.settings else _BEAT_SECONDS)

    def _hand_over(self, reason: str, grace_seconds: float, is_patient: bool) -> None:
        """Give every task to the host, or to the disk."""
        outbox = self._site.outbox
        with self._lock:
            self._is_stopping = True
            outbox.send(Frame("leaving", {"reason": reason, "grace": grace_seconds}))
            finish = self._shop.vacate(grace_seconds, freeze=False, is_patient=is_patient)
        finish()
        outbox.await_empty(timeout=2.0)
        outbox.keep(older_than=0.0)

    def _obey_stop_code(self) -> None:
        if self._site.settings.get("system", {}).get("local"):  # such a node is its agent, and no machine goes off
            self._must_end = True
            return
        self._site.system.answer("may_stop", {})
        try:
            self._warden.save_all(_SIGNAL_GRACE_SECONDS)
            self._hand_over("its board said so", _STOP_GRACE_SECONDS, is_patient=True)
            self._site.system.answer("power_off", {})
        finally:
            with self._lock:
                self._is_stopping = False
                if self._link:
                    self._link.close()
