"""A node. Its agent is a model that speaks the real messages; its side of the board's protocol is the real one."""

import math
from dataclasses import dataclass, field

from wattherd_scheduler.agent.board_client import BoardClient
from wattherd_scheduler.protocol.channel import LEASE_SECONDS, fresh_path
from wattherd_scheduler.protocol.framing import Frame
from wattherd_scheduler.protocol.hardware import CardReport, HardwareReport, SetLimits
from wattherd_scheduler.protocol.messages import Checkpoint, Ended, Ending, Heartbeat, Hello, Leaving, Vacated
from wattherd_scheduler.transport import bundle

OFF_WATTS, IDLE_WATTS, FULL_WATTS = 2, 80, 150
CORES = 2
BOOT_SECONDS, HALT_SECONDS = 12, 3
SAVE_SECONDS, GATHER_SECONDS = 20, 60
CARD_LIMITS, CARD_IDLE_WATTS = (35, 70), 10
FEATURES = ("batch", "steering", "gang")


@dataclass
class Attempt:
    order: Frame
    job: dict
    done: float
    whole_at: float
    """When its gang was last whole, or else when it came."""
    has_begun: bool = False
    ran: float = 0.0
    told: dict = field(default_factory=dict)
    """The newest checkpoint and then the end, to be told again at each connection."""

    @property
    def key(self):
        return self.order["task"], self.order["attempt"]

    @property
    def width(self):
        return len(self.order.fields.get("gang", [None]))

    @property
    def units(self):
        return range(self.order["number"], self.order.fields.get("stop", self.order["number"] + 1))


class Machine:
    def __init__(self, world, name, mac=b""):
        self.world, self.name, self.mac = world, name, mac
        self.state, self.due = "off", math.inf
        self.settings, self.attempts, self.end, self.codes = {}, {}, None, None
        self.duty = self.fallback = self.born = 0.0
        self.zone = self.node_name = ""
        self.has_card, self.limits = False, SetLimits()

    @property
    def running(self):
        return [attempt for attempt in self.attempts.values() if "ended" not in attempt.told]

    @property
    def watts(self):
        swing = FULL_WATTS - IDLE_WATTS - self.has_card * (CARD_LIMITS[1] - CARD_IDLE_WATTS)
        if self.state != "on":
            return OFF_WATTS if self.state == "off" else IDLE_WATTS + swing
        card = self._card_watts() - CARD_IDLE_WATTS if self.has_card else 0.0
        return IDLE_WATTS + swing * self.duty * min(1, len(self.running) / CORES) + card

    def _card_watts(self):
        is_used = any(attempt.job["command"][0] == "train" for attempt in self.running)
        return CARD_IDLE_WATTS + is_used * self.duty * ((self.limits.gpu or CARD_LIMITS[1]) - CARD_IDLE_WATTS)

    def wake(self):
        if self.state == "off":
            self.state, self.due = "booting", self.world.now + BOOT_SECONDS

    def cut_power(self):
        """Only what had ended is on its disk."""
        self.state, self.due, self.end, self.codes = "off", math.inf, None, None
        self.attempts = {key: attempt for key, attempt in self.attempts.items() if "ended" in attempt.told}

    def connect(self, end, node_name):
        self.end, self.node_name, self._jobs, self._open = end, node_name, {}, True
        attempts = [(*key, attempt.ran) for key, attempt in self.attempts.items()]
        end.send([Hello(attempts, 4096, "x86_64", self.world.now - self.born, bundle.build_id(), FEATURES)])
        end.send([message for attempt in self.attempts.values() for message in attempt.told.values()])

    def hang_up(self):
        self.end.close()
        self.end, self.duty, self.limits = None, self.fallback, self.limits.safe()

    def hear(self, message):
        attempt = self.attempts.get((message.fields.get("task"), message.fields.get("attempt")))
        match message.kind:
            case "settings":
                self.settings = message.fields
                self._find_board()
            case "duty":
                self.duty, self.fallback = message["duty"], message["fallback"] or self.fallback
            case "limits":
                self.limits = SetLimits(**message.fields)
            case "file":
                self._checkpoint = float(message.file.read_text()) if message.file else 0.0
            case "job":
                self._jobs[message["job"]] = message.fields
            case "run":
                self._run(message)
            case "save" if attempt in self.running:
                self._save(attempt)
            case "evict" if attempt in self.running:
                self._evict(attempt)
            case "drop":
                for key in message["attempts"]:
                    self.attempts.pop(tuple(key), None)
            case "vacate":
                self._vacate()

    def turn(self, seconds):
        now = self.world.now
        if now >= self.due:
            self._start_agent() if self.state == "booting" else self.cut_power()
        if self.state == "off" or self.state == "booting":
            return
        if self.end and now - self.end.heard > LEASE_SECONDS:
            self.hang_up()
        if self.end and now % 2 < seconds:
            self.end.send_first(Heartbeat("", False, []))
            if self.has_card:
                limit = self.limits.gpu or CARD_LIMITS[1]
                card = CardReport(0, "model", 8192, self._card_watts(), limit, self.duty, "", False, "")
                self.end.send_first(HardwareReport([card], gpu_range=CARD_LIMITS))
        for attempt in self.running[: self.settings.get("cores", CORES)]:
            if attempt.width == 1:
                self._work(attempt, seconds * self.duty * self.limits.speed)
            else:
                self._work_in_gang(attempt, seconds)
        if talk := self.codes and self.codes.exchange:
            while talk.socket.waiting:
                talk.hear(*talk.socket.waiting.popleft())
            talk.step()

    def _gang(self, attempt):
        """The machines, itself among them, that run the attempt and that this one can reach."""
        reached = (
            each for each in self.world.every_machine if each is self or self.world.network.joins(self.name, each.name)
        )
        return [each for each in reached if any(other.key == attempt.key for other in each.running)]

    def _is_first(self, attempt):
        return attempt.width == 1 or attempt.order["gang"][0][0] == self.node_name

    def _work_in_gang(self, attempt, seconds):
        gang, now = self._gang(attempt), self.world.now
        if len(gang) == attempt.width:
            attempt.has_begun, attempt.whole_at = True, now
            if self._is_first(attempt):
                self._work(attempt, seconds * min(each.duty for each in gang))
        elif now - attempt.whole_at > (LEASE_SECONDS if attempt.has_begun else GATHER_SECONDS):
            self._end(attempt, "evicted" if attempt.has_begun else "returned")

    def _start_agent(self):
        self.state, self.due, self.born = "on", math.inf, self.world.now
        self.duty, self.fallback, self.codes = 0.0, 0.01, BoardClient(self._obey_stop_code, lambda: True)
        self.limits = SetLimits()
        self._find_board()

    def _find_board(self):
        self.world.network.maker = self.name
        self.codes.configure(self.settings.get("system", {}).get("board"))

    def _run(self, order):
        done = self._checkpoint if "checkpoint" in order.fields else 0.0
        attempt = Attempt(order, self._jobs[order["job"]], done, self.world.now)
        self.attempts[attempt.key] = attempt
        if not self._open:
            self._end(attempt, "returned")

    def _work(self, attempt, seconds):
        attempt.done += seconds
        attempt.ran += seconds
        if attempt.done >= float(attempt.job["command"][1]) * len(attempt.units):
            units = attempt.units
            self._end(attempt, "exited", f"{units.start} {units.stop} {self.name} {attempt.key[1]}".encode())
        elif attempt.ran % SAVE_SECONDS < seconds:
            self._save(attempt)

    def _save(self, attempt):
        if attempt.job["checkpoint"] and self._is_first(attempt):
            file = fresh_path(self.world.scratch)
            file.write_text(str(attempt.done))
            self._tell(attempt, Checkpoint(*attempt.key, "folder", attempt.done, None, file))

    def _evict(self, attempt):
        gang = self._gang(attempt) if attempt.width > 1 else [self]
        first = next((each for each in gang if each._is_first(attempt)), self)
        if is_saved := len(gang) == attempt.width and attempt.job["checkpoint"]:
            first._save(first.attempts[attempt.key])
        first._end(first.attempts[attempt.key], "evicted", saved=is_saved)

    def _end(self, attempt, outcome, result=b"", saved=False):
        members = [each for each in self._gang(attempt) if each is not self] if attempt.width > 1 else []
        self._tell(attempt, Ended(*attempt.key, Ending(outcome, 0, "", attempt.ran, saved), result))
        for each in members:
            each._end(each.attempts[attempt.key], "evicted")

    def _tell(self, attempt, message):
        attempt.told[message.KIND] = message
        self._say(message)

    def _say(self, message):
        if self.end:
            self.end.send([message])

    def _vacate(self):
        self._open = False
        for attempt in self.running:
            self._evict(attempt)
        self._say(Vacated([]))

    def _obey_stop_code(self):
        self._say(Leaving("its board said so", 25))
        self._vacate()
        self.state, self.due = "halting", self.world.now + HALT_SECONDS
