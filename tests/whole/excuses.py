"""The watts that no controller could have prevented.

| Cause | The most that it can add |
| --- | --- |
| A node is cut off | That node's draw |
| The host or the board is away | Until the other has taken over: the nodes' draw at the fallback duty |
| The meter reads low, and could be right | The watts that it hid, and those that it taught away from the nodes |
| Duty 0 is not enough under a breaker with no `office_max_watts` | What a stopping node draws above idle |
| The office rises with no `office_max_watts` | The nodes' draw, until they can be off |
| A limit falls | The nodes' draw, until the host can have them off |
"""

from tests.whole import machine, rack, sites
from tests.whole.network import HOST
from wattherd_scheduler.protocol.channel import LEASE_SECONDS

HOST_TIMEOUT_SECONDS = 30
REACTION_SECONDS = 3 * sites.SAMPLE_SECONDS + sites.BOOT_SECONDS + sites.STOP_SECONDS
"""A prompt meter shows a change, a boot that was under way ends, and the node is stopped."""
RETURN_SECONDS = 25
"""A host or a board that is back has found the nodes, and stopped one."""
LEAST_DUTY = 0.05


class Excuses:
    def __init__(self, world):
        self.world = world
        self._surprise_left = self._mistaught = 0.0
        self._needs_host = False
        self._in_touch = dict.fromkeys([HOST, rack.NAME, *world.machines], 0.0)
        self._out_of_touch = dict.fromkeys(self._in_touch, -1e9)

    def surprise(self, needs_host=False):
        """This could not be foreseen. The time to answer it runs only while whoever is in charge can see it."""
        plan, self._needs_host = self.world.plan, needs_host or (self._needs_host and self.is_surprised)
        doubt = 0 if plan.is_delay_stated else sites.LONGEST_DELAY
        self._surprise_left = REACTION_SECONDS + plan.delay + doubt

    def note_mistaught(self, before, after):
        """A lie has changed the learnt watts so."""
        kept = min([1.0, *(now / then for then, now in zip(before, after, strict=False))])
        self._mistaught = 1 - (1 - self._mistaught) * kept

    @property
    def is_surprised(self):
        return self._surprise_left > 0

    def was_away(self, name, seconds=RETURN_SECONDS):
        return self.world.now - self._out_of_touch[name] <= seconds

    def can_command(self, name):
        """Whether the host has long enough been able to stop this node."""
        return not any(self.was_away(each, REACTION_SECONDS + RETURN_SECONDS) for each in (name, HOST, rack.NAME))

    def step(self, seconds):
        """The most watts that the causes of this moment can add, beside those that the meter hides."""
        world = self.world
        is_down = {HOST: not world.host.process, rack.NAME: not world.rack.board}
        for name in self._in_touch:
            is_away = is_down.get(name) or world.network.cut_off[name]
            (self._out_of_touch if is_away else self._in_touch)[name] = world.now
        if self.is_surprised:
            is_board_in_charge = world.now - self._in_touch[HOST] > HOST_TIMEOUT_SECONDS and not self._needs_host
            is_blind = world.rack.lie or self.was_away(rack.NAME) or (self.was_away(HOST) and not is_board_in_charge)
            self._surprise_left -= 0 if is_blind else seconds
            return sum(each.watts for each in world.home)
        return sum(max(self._unpreventable_watts(each), self._mistaught * each.watts) for each in world.home)

    def _is_shed_near_a_breaker(self):
        plan, running = self.world.plan, [each for each in self.world.home if each.state == "on"]
        return plan.kind == "breaker" and not plan.is_guaranteed and not any(each.duty for each in running)

    def _unpreventable_watts(self, node):
        if self.was_away(node.name, RETURN_SECONDS + sites.BOOT_SECONDS):
            return node.watts
        if node.state == "halting" and self._is_shed_near_a_breaker():
            return node.watts - machine.IDLE_WATTS
        host_away = self.world.now - self._in_touch[HOST]
        is_taking_over = 0 < host_away < HOST_TIMEOUT_SECONDS + REACTION_SECONDS + self.world.plan.delay
        is_returning = not host_away and self.was_away(HOST)
        if not (is_taking_over or is_returning or self.was_away(rack.NAME)):
            return 0.0
        if node.state != "on" or 0 < host_away <= LEASE_SECONDS + 2:
            return node.watts
        return min(node.watts, machine.IDLE_WATTS + LEAST_DUTY * (machine.FULL_WATTS - machine.IDLE_WATTS))
