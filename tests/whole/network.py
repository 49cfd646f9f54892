"""A network that loses, doubles, delays and parts."""

import collections
import itertools

from wattherd_scheduler.protocol.channel import fresh_path
from wattherd_scheduler.protocol.framing import Decoder

HOST = "host"
WAKE_PORT = 9


class Network:
    def __init__(self, world):
        self.world, self.loss = world, 0.0
        self.cut_off = collections.Counter()
        self.sockets, self.ports = {}, itertools.count(40000)
        self.maker = HOST
        """Whose the next socket is."""
        self._flying = []

    def joins(self, one, other):
        return not (self.cut_off[one] or self.cut_off[other])

    def send(self, sender, data, port):
        dice = self.world.noise
        for _ in range((dice.random() >= self.loss) + (dice.random() < self.loss)):
            delay = dice.uniform(0, 3) if dice.random() < self.loss else 0
            self._flying.append((self.world.now + delay, sender, bytes(data), port))

    def deliver(self):
        flying, self._flying = self._flying, []
        for packet in flying:
            when, sender, data, port = packet
            if when > self.world.now:
                self._flying.append(packet)
            elif port == WAKE_PORT:
                for machine in self.world.home:
                    if data == b"\xff" * 6 + machine.mac * 16 and self.joins(sender.owner, machine.name):
                        machine.wake()
            elif (udp := self.sockets.get(port)) and self.joins(sender.owner, udp.owner):
                udp.waiting.append((data, ("192.0.2.1", sender.port)))


class Datagrams:
    """A UDP socket. Every port is used once in the whole network, so addresses do not matter."""

    network = None

    def __init__(self, *_):
        self.owner, self.waiting = self.network.maker, collections.deque(maxlen=16)
        self.bind(("", next(self.network.ports)))

    def bind(self, address):
        self.port = address[1]
        self.network.sockets[self.port] = self

    def sendto(self, data, address):
        self.network.send(self, data, address[1])

    def recvfrom(self, _):
        if not self.waiting:
            raise BlockingIOError
        return self.waiting.popleft()

    def setsockopt(self, *_):
        pass

    setblocking = setsockopt


class End:
    """One end of a TCP connection, in the shape of `Link`. What is sent waits here until the network carries it."""

    def __init__(self, now):
        self.heard, self.closed, self._first, self._rest = now, False, [], []

    def send(self, messages):
        """As on a real link, a file that has been deleted since is left out."""
        for message in messages:
            content = message.file and message.file.exists() and message.file.read_bytes()
            self._rest.append((message.to_frame().encode(), content))

    def send_first(self, message):
        self._first.append((message.to_frame().encode(), None))

    def close(self):
        self.closed = True

    def carry(self, spool):
        """All that was sent, with its files in the other end's `spool`."""
        messages = []
        for encoded, content in self._first + self._rest:
            (message,) = Decoder().feed(encoded)
            if content:
                message.file = fresh_path(spool)
                message.file.write_bytes(content)
            messages.append(message)
        self._first, self._rest = [], []
        return messages
