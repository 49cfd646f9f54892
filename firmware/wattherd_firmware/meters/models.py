"""Modbus meter models. A new one is an entry here, and a literal frame in tests/meters/codec_checks.py.

`register` holds the total active power, and `phases` each phase's; addresses are zero-based, as sent on the wire.
`words` says which half of a 32-bit value comes first, and `factor` turns the value into watts.
`block` is the first register and the count to ask for, where a meter is read as a whole. `port` is the board's socket.

`energy` has the counters: their `type`, the watt-hours in one count, and the registers of `import` and `export`, each
as the total's and then those of the phases that have one.

`volts` is the register, type and factor of the first phase's voltage, by which `wattherd meter add` knows the model.
Only the host imports this table. A board is sent the few numbers that it needs, so more models take none of its heap.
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
        "volts": (0x00, "float32", 1),
        "energy": {"type": "float32", "wh": 1000, "import": (0x48,), "export": (0x4A,)},
    },
    "sdm630": {
        "title": "Eastron SDM630, X96",
        "register": 0x0034,
        "phases": (0x0C, 0x0E, 0x10),
        "volts": (0x00, "float32", 1),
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
        "volts": (0x00, "uint16", 0.1),
        "port": "ttl",
        "block": (0, 10),
        "type": "uint32",
        "words": "low-first",
        "factor": 0.1,
        "energy": {"type": "uint32", "wh": 1, "import": (0x05,), "export": ()},
    },
    "em340": {
        "title": "Carlo Gavazzi EM330, EM340, EM530, EM540",
        "register": 0x0028,
        "phases": (0x12, 0x14, 0x16),
        "volts": (0x00, "int32", 0.1),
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
        "volts": (0x5B00, "uint32", 0.1),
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
        "volts": (0x0BD3, "float32", 1),
        "factor": 1000,
        "energy": {"type": "int64", "wh": 1, "import": (0x0C83, 0x0DBD, 0x0DC1, 0x0DC5), "export": (0x0C87,)},
    },
    "pm5100": {
        "title": "Schneider PM5100 series",
        "baud": 19200,
        "parity": "E",
        "function": 3,
        "register": 0x0BF3,
        "phases": (0x0BED, 0x0BEF, 0x0BF1),
        "volts": (0x0BD3, "float32", 1),
        "factor": 1000,
    },
    "sdm72": {
        "title": "Eastron SDM72 v2",
        "register": 0x0034,
        "phases": (0x0C, 0x0E, 0x10),
        "volts": (0x00, "float32", 1),
        "energy": {"type": "float32", "wh": 1000, "import": (0x48,), "export": (0x4A,)},
    },
    "dsz15dzmod": {
        "title": "Eltako DSZ15DZMOD",
        "register": 0x0034,
        "phases": (0x0C, 0x0E, 0x10),
        "volts": (0x00, "uint32", 0.01),
        "type": "int32",
        "energy": {"type": "uint32", "wh": 10, "import": (0x48,), "export": (0x4A,)},
    },
    # Its counters are not where the EM340's are, and differ between its RS-485 and Ethernet versions.
    "em24": {
        "title": "Carlo Gavazzi EM24",
        "register": 0x0028,
        "phases": (0x12, 0x14, 0x16),
        "volts": (0x00, "int32", 0.1),
        "type": "int32",
        "words": "low-first",
        "factor": 0.1,
    },
    "janitza": {
        "title": "Janitza UMG and B series",
        "function": 3,
        "register": 19026,
        "phases": (19020, 19022, 19024),
        "volts": (19000, "float32", 1),
        "energy": {
            "type": "float32",
            "wh": 1,
            "import": (19068, 19062, 19064, 19066),
            "export": (19076, 19070, 19072, 19074),
        },
    },
    "pac2200": {"title": "Siemens PAC2200", "register": 65, "phases": (25, 27, 29), "volts": (1, "float32", 1)},
    "dmg610": {
        "title": "Lovato DMG610",
        "register": 57,
        "phases": (19, 21, 23),
        "volts": (1, "uint32", 0.01),
        "type": "int32",
        "factor": 0.01,
        "energy": {
            "type": "uint64",
            "wh": 10,
            "import": (0x1B1F, 0x1E1F, 0x1E47, 0x1E6F),
            "export": (0x1B23, 0x1E23, 0x1E4B, 0x1E73),
        },
    },
    "7kt1665": {
        "title": "Siemens 7KT1665, 7KT1666",
        "register": 57,
        "volts": (1, "uint32", 0.01),
        "type": "int32",
        "factor": 0.01,
        "energy": {"type": "uint32", "wh": 1, "import": (6687,), "export": ()},
    },
    "pro380": {
        "title": "Inepro PRO380, Wago 879-30",
        "parity": "E",
        "function": 3,
        "register": 0x5012,
        "phases": (0x5014, 0x5016, 0x5018),
        "volts": (0x5002, "float32", 1),
        "factor": 1000,
        "energy": {
            "type": "float32",
            "wh": 1000,
            "import": (0x600C, 0x6012, 0x6014, 0x6016),
            "export": (0x6018, 0x601E, 0x6020, 0x6022),
        },
    },
    "7m38": {
        "title": "Finder 7M.38",
        "register": 2536,
        "phases": (2530, 2532, 2534),
        "volts": (2500, "float32", 1),
        "energy": {"type": "float32", "wh": 1, "import": (2752,), "export": (2756,)},
    },
    "dtsu666": {
        "title": "Chint DTSU666",
        "function": 3,
        "register": 0x2012,
        "phases": (0x2014, 0x2016, 0x2018),
        "volts": (0x2006, "float32", 0.1),
        "factor": 0.1,
        "energy": {
            "type": "float32",
            "wh": 1000,
            "import": (0x101E, 0x1020, 0x1022, 0x1024),
            "export": (0x1028, 0x102A, 0x102C, 0x102E),
        },
    },
    "we-517": {
        "title": "Orno WE-516, WE-517",
        "parity": "E",
        "function": 3,
        "register": 0x1C,
        "phases": (0x1E, 0x20, 0x22),
        "volts": (0x0E, "float32", 1),
        "factor": 1000,
        "energy": {
            "type": "float32",
            "wh": 1000,
            "import": (0x108, 0x10A, 0x10C, 0x10E),
            "export": (0x110, 0x112, 0x114, 0x116),
        },
    },
    "adw300": {
        "title": "Acrel ADW300",
        "baud": 1200,
        "function": 3,
        "register": 36,
        "phases": (30, 32, 34),
        "volts": (20, "uint16", 0.1),
        "type": "int32",
        "energy": {"type": "int32", "wh": 10, "import": (62,), "export": (64,)},
    },
}


def describe(model: "str | None", phase: "int | None" = None) -> "Config":
    """Return all that `modbus.PowerQuery` and a serial port need to read a model, or one phase of it."""
    config = dict(DEFAULTS)
    config.update(MODELS[model] if model else {})
    for key in ("title", "volts", "energy"):
        config.pop(key, None)
    phases = config.pop("phases", ())
    if phase:
        config["register"] = phases[phase - 1]
    return config
