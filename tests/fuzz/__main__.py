"""Fuzz one of the project's parsers with atheris, which the extra `fuzz` installs.

python -m tests.fuzz exports --seconds 180

Each fault is printed once, with the input that caused it. Once it is mended, that input belongs in `test_targets.py`.
"""

import argparse
import importlib
import os
import random
import re
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

from tests.fuzz import TARGETS

MAX_BYTES = 8192
HANG_SECONDS = 20
WORD = re.compile(rb'"[^"\n]*"|-?[0-9]+(?:\.[0-9]+)?|[A-Za-z]+|\[[^][\n]*\]')
ODD_WORDS = (
    *("", "0", "-1", "00", "24", "31", "60", "0001", "1970", "9999", "65536", "4294967296", "9" * 15, "9" * 19),
    *("9" * 400, "9" * 4400, "1e308", "-1e308", "1e999", "1e-320", "0.5", "1.2.3", ".", "NaN", "Infinity", "²", "٣"),
    *("null", "true", "[]", "[[]]", "{}", '{"a":1}', '""', '"\\ud800"', '"\\u0000"', '"é"', "N/A", "(null)", "\0"),
)


def mutate(data, max_bytes, seed):
    """Half of the time, swap a word for an odd one. Changes of single bytes seldom get past a parser's first check."""
    dice, words = random.Random(seed), list(WORD.finditer(data))
    if not words or dice.random() < 0.5:
        return atheris.Mutate(data, max_bytes)
    old, new = dice.choice(words), dice.choice(ODD_WORDS).encode()
    if dice.random() < 0.2:
        return data.replace(old[0], new)[:max_bytes]
    return (data[: old.start()] + new + data[old.end() :])[:max_bytes]


def fuzz(name, seconds, seed, folder):
    with atheris.instrument_imports(include=["wattherd", "wattherd_firmware", "wattherd_scheduler"]):
        target = importlib.import_module(f"tests.fuzz.{name}")
    for number, sample in enumerate(target.SAMPLES):
        (folder / str(number)).write_bytes(sample)
    faults, tried, deadline = set(), 0, time.process_time() + seconds

    def attempt(data):
        nonlocal tried
        tried += 1
        try:
            target.check(data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            key = (type(error), place.filename, place.lineno)
            if key not in faults:
                faults.add(key)
                traceback.print_exception(error, limit=-4, chain=False, file=sys.stdout)
                print(f"Input: {data!r}\n", flush=True)
        if time.process_time() > deadline:
            print(f"{name}: inputs: {tried:,}; faults: {len(faults)}", flush=True)
            os._exit(1 if faults else 0)  # libFuzzer would take an ordinary exit for a crash

    flags = [f"-seed={seed}", f"-max_len={MAX_BYTES}", f"-timeout={HANG_SECONDS}", "-verbosity=0", "-len_control=0"]
    atheris.Setup([name, *flags, f"-artifact_prefix={folder}/", str(folder)], attempt, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=180, help="of processor time")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--corpus", type=Path, help="a folder that keeps the inputs, for a later run to go on from")
    given = parser.parse_args()
    corpus = given.corpus or Path(tempfile.mkdtemp(prefix="wattherd-fuzz-"))
    corpus.mkdir(parents=True, exist_ok=True)
    fuzz(given.target, given.seconds, given.seed, corpus)
