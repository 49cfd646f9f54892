"""Modbus meter models. A new one is an entry here, and a literal frame in tests/meters/codec_checks.py.

`register` holds the total active power, and `phases` each phase's; addresses are zero-based, as sent on the wire.
`words` says which half of a 32-bit value comes first, and `factor` turns the value into watts.
`block` is the first register and the count to ask for, where a meter is read as a whole. `port` is the board's socket.

`energy` has the counters: their `type`, the watt-hours in one count, and the registers of `import` and `export`, each
as the total's and then those of the phases that have one.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from wattherd_firmware.meters.common import Config

DEFAULTS: "Config" = {
    "port": "rs485",
    "baud": 9600,
    "bits": 8,
    "parity": "N",
    "stop_bits": 1,
    "id": 1,
    "function": 4,
    "type": "float32",
    "words": "high-first",
    "factor": 1,
}

MODELS: "dict[str, Config]" = {
    "sdm120": {
        "title": "Eastron SDM120",
        "baud": 2400,
        "register": 0x000C,
        "energy": {"type": "float32", "wh": 1000, "import": (0x48,), "export": (0x4A,)},
    },
    "sdm630": {
        "title": "Eastron SDM630",
        "register": 0x0034,
        "phases": (0x0C, 0x0E, 0x10),
        "energy": {
            "type": "float32",
            "wh": 1000,
            "import": (0x48, 0x15A, 0x15C, 0x15E),
            "export": (0x4A, 0x160, 0x162, 0x164),
        },
    },
    "pzem-004t": {
        "title": "Peacefair PZEM-004T v3",
        "register": 0x0003,
        "port": "ttl",
        "block": (0, 10),
        "type": "uint32",
        "words": "low-first",
        "factor": 0.1,
        "energy": {"type": "uint32", "wh": 1, "import": (0x05,), "export": ()},
    },
    "em340": {
        "title": "Carlo Gavazzi EM340, EM540",
        "register": 0x0028,
        "phases": (0x12, 0x14, 0x16),
        "type": "int32",
        "words": "low-first",
        "factor": 0.1,
        "energy": {"type": "int32", "wh": 100, "import": (0x34, 0x40, 0x42, 0x44), "export": (0x4E,)},
    },
    "abb-b23": {
        "title": "ABB B23, B24, A43, A44",
        "baud": 19200,
        "parity": "E",
        "function": 3,
        "register": 0x5B14,
        "phases": (0x5B16, 0x5B18, 0x5B1A),
        "type": "int32",
        "factor": 0.01,
        "energy": {
            "type": "uint64",
            "wh": 10,
            "import": (0x5000, 0x5460, 0x5464, 0x5468),
            "export": (0x5004, 0x546C, 0x5470, 0x5474),
        },
    },
    "iem3000": {
        "title": "Schneider iEM3000",
        "baud": 19200,
        "parity": "E",
        "function": 3,
        "register": 0x0BF3,
        "phases": (0x0BED, 0x0BEF, 0x0BF1),
        "factor": 1000,
        "energy": {"type": "int64", "wh": 1, "import": (0x0C83, 0x0DBD, 0x0DC1, 0x0DC5), "export": (0x0C87,)},
    },
}


def describe(model: "str | None", phase: "int | None" = None) -> "Config":
    """Return all that `modbus.PowerQuery` and a serial port need to read a model, or one phase of it."""
    config = dict(DEFAULTS)
    config.update(MODELS[model] if model else {})
    config.pop("title", None)
    config.pop("energy", None)
    phases = config.pop("phases", ())
    if phase:
        config["register"] = phases[phase - 1]
    return config
