"""Puts virtual clocks, threads, queues and sockets in place of the product's real ones."""

import collections
import contextlib
import queue
import random
import secrets
import socket
import sys
import threading
import time
from types import SimpleNamespace
from unittest import mock

import wattherd.boards.hub  # every module to be patched must be loaded
import wattherd.server.control_process  # noqa: F401
import wattherd_scheduler.agent.board_client  # noqa: F401
from tests.whole.network import Datagrams


class Shim:
    """A module with some of its names replaced."""

    def __init__(self, module, **names):
        self.__dict__.update(vars(module), **names)


class Queue(collections.deque):
    put, qsize = collections.deque.append, collections.deque.__len__

    def empty(self):
        return not self

    def get(self, timeout=None):
        if not self:
            raise queue.Empty
        return self.popleft()


def _refuse(*_, **__):
    raise AssertionError("the simulation reached for a real socket or process")


@contextlib.contextmanager
def virtual(world):
    """A thread that does one thing is run at a later step. One that loops is not started: the world turns it."""

    def thread(target=None, name="", args=(), daemon=True):
        start = {"ec2": lambda: world.host.later(target), "board stop": target, "queue loader": target}
        return SimpleNamespace(start=start.get(name, lambda: None), join=lambda *_, **__: None, is_alive=lambda: False)

    def timer(_, call):
        return SimpleNamespace(start=lambda: world.host.later(call))

    def next_turn():
        return SimpleNamespace(wait=lambda _: world.host.turn_loop() or True, set=lambda: None)

    clock = SimpleNamespace(time=lambda: world.wall, monotonic=lambda: world.now, sleep=lambda _: None)
    Datagrams.network = world.network
    shims = {
        time: clock,
        threading: Shim(threading, Thread=thread, Timer=timer),
        queue: Shim(queue, SimpleQueue=Queue),
        socket: Shim(socket, socket=Datagrams),
        secrets: Shim(secrets, token_hex=lambda size=32: world.noise.randbytes(size).hex()),
        random: world.noise,
    }
    others = {
        "socket.socket": _refuse,
        "subprocess.Popen": _refuse,
        "wattherd.server.loop.threading": Shim(threading, Event=next_turn),
        "wattherd.boards.hub.selectors": SimpleNamespace(DefaultSelector=Selector, EVENT_READ=1),
        "wattherd.boards.hub.ThreadPoolExecutor": lambda *_: SimpleNamespace(submit=lambda *_: None),
        "wattherd.cloud.service.Ec2": lambda _: world.ec2,
        "wattherd.cloud.service.PricePoller": world.ec2.price_poller,
        "wattherd.cloud.service.InstanceMonitor": world.ec2.monitor,
        "wattherd_firmware.board.gc": SimpleNamespace(collect=lambda: None),
        "wattherd_firmware.table.gc": SimpleNamespace(collect=lambda: None),
    }
    with contextlib.ExitStack() as patches:
        for module in [module for name, module in sys.modules.items() if name.startswith("wattherd")]:
            for real, shim in shims.items():
                if getattr(module, real.__name__, None) is real:
                    patches.enter_context(mock.patch.object(module, real.__name__, shim))
        for name, other in others.items():
            patches.enter_context(mock.patch(name, other))
        yield


class Selector(list):
    def register(self, udp, _):
        self.append(udp)

    def select(self, timeout):
        return [(SimpleNamespace(fileobj=udp), 1) for udp in self]
