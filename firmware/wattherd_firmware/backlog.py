"""One meter's readings that the host has not had yet, in memory of a fixed size."""

import struct

ROW_BYTES = 12
_ROW = "<qi"


class Backlog:
    """Each reading holds until the next. When it is full, neighbours are merged into their mean, and energy is kept."""

    def __init__(self, memory: memoryview) -> None:
        self._memory, self._room = memory, len(memory) // ROW_BYTES
        self._first = self._end = 0

    def __len__(self) -> int:
        return self._end - self._first

    def add(self, time: int, power: int) -> None:
        if self._end == self._room:
            self._pack()
        self._append(time, power)

    def oldest(self, max_rows: int) -> "list[tuple[int, int]]":
        return [self._row(n) for n in range(self._first, min(self._end, self._first + max_rows))]

    def drop_through(self, time: int) -> None:
        while self._first < self._end and self._row(self._first)[0] <= time:
            self._first += 1
        if self._first == self._end:
            self._first = self._end = 0

    def _row(self, n: int) -> "tuple[int, int]":
        return struct.unpack_from(_ROW, self._memory, n * ROW_BYTES)

    def _append(self, time: int, power: int) -> None:
        struct.pack_into(_ROW, self._memory, self._end * ROW_BYTES, time, power)
        self._end += 1

    def _pack(self) -> None:
        """Move the rows to the front. If they fill most of the room, merge neighbours that together span a grain.

        Any two rows then span more than a grain, so three quarters of the room hold them all.
        """
        rows, max_rows = range(self._first + 1, self._end), self._room * 3 // 4
        time, power = self._row(self._first)
        grain = 2 * (self._row(self._end - 1)[0] - time) // max_rows if len(self) > max_rows else 0
        self._first = self._end = 0
        start, energy = time, 0
        for n in rows:
            later, next_power = self._row(n)
            if later - start > grain and time > start:
                self._append(start, _mean(energy, time - start))
                start, energy = time, 0
            energy += power * (later - time)
            time, power = later, next_power
        if time > start:
            self._append(start, _mean(energy, time - start))
        self._append(time, power)


def _mean(energy: int, span: int) -> int:
    return (energy + span // 2) // span
