"""The bodies of the messages and the stored files, in the notation of `protocol.fits`, and the words in them.

Power is in tenths of a watt, energy in milliwatt-hours and time in milliseconds, since a board's floats have only
32 bits.
"""

FIRMWARE = "3"

MAX_NODES = 64
MAX_METERS = 8
MAX_TABLE_BYTES = 12000
MAX_TENTHS = 0x7FFFFFFF

# A node's state. Both UP and DOWN are pending. ASLEEP is stopped and did not wake; STUCK is running and did not stop.
UNKNOWN, STOPPED, UP, RUNNING, DOWN, ASLEEP, STUCK = "?", "s", "u", "r", "d", "n", "f"
OFF = STOPPED + ASLEEP
ON = RUNNING + STUCK
# An order.
WAKE, HALT, NO_ORDER = "+", "-", "."

_DAY = 86_400_000
_ID = 0xFFFF
_PORT = 0xFFFF

CONFIG = {
    "name": str,
    "key": str,
    "model": str,
    "port": _PORT,
    "host?": (str, _PORT),
    "address?": (str, str, str),  # own, mask, gateway
}

TABLE = {
    "sample": _DAY,
    "patience": _DAY,
    "still": bool,
    # The hardware that the nodes share: off, idle and full power, boot time, stop time, starts a day, wake address.
    "kinds": [(MAX_TENTHS, MAX_TENTHS, MAX_TENTHS, _DAY, _DAY, 100_000, str, _PORT)],
    # Name, MAC, kind, and whether the board may switch it. The last is shed first.
    "nodes": [(str, str, MAX_NODES, bool)],
    "meters": [{"tag": _ID, "name": str, "driver": str}],  # and what its codec needs
    "rules": [
        {
            "meters": [(_ID, int)],
            "nodes": [MAX_NODES],
            "less": [MAX_NODES],
            "busy": bool,
            "bands": [(int, MAX_NODES)],
            "safe": MAX_NODES,
        }
    ],
}

REPORT = {
    "firmware": str,
    "clock": int,
    "up": int,
    "table": str,
    "want": MAX_TABLE_BYTES,
    "nodes": str,
    "meters": [(_ID, int, int, str, int)],  # tag, time and power of the last reading, cause of failure, failures
    "energy?": [(_ID, int)],  # tag, and the energy counter that came with the last reading
    "kept?": (_ID, [(int, int)]),
    "backlog": int,
    "log?": [(int, int, str)],
    "refused": [int],
    "alone": bool,
    "heap": int,
}

POWER = {
    "time": int,
    "guest?": bool,
    "table?": str,
    "part?": (MAX_TABLE_BYTES, MAX_TABLE_BYTES, str),  # size, offset, text
    "orders?": str,
    "kept?": (_ID, int),
    "log?": int,
}

BOOT = {"stopping": bool, "failed": bool}
