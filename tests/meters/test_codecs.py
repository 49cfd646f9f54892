import os
import subprocess

import pytest

from tests.helpers import need, shared_answers
from tests.meters import codec_checks
from wattherd.boards.flash import compile_firmware
from wattherd_firmware.meters.p1 import TelegramSplitter, telegram_energy, telegram_watts


@pytest.mark.parametrize("name", codec_checks.CHECKS)
def test_under_cpython(name):
    getattr(codec_checks, name)()


@pytest.mark.firmware
def test_under_micropython_with_a_picos_heap(tmp_path):
    """From the bytecode that is flashed. Compiling the source would fragment the heap, which a board never does."""
    for name, bytecode in compile_firmware().items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytecode)
    command = [need("micropython"), "-X", "heapsize=160k", codec_checks.__file__]
    environment = os.environ | {"MICROPYPATH": f"{tmp_path}:.frozen"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    interpreter, checks, growth = done.stdout.split()
    assert (interpreter, int(checks)) == ("micropython", len(codec_checks.CHECKS))
    assert int(growth) < 256


@pytest.mark.shared
@pytest.mark.parametrize("answer", shared_answers("p1"), ids=lambda answer: answer["file"])
def test_real_telegrams(answer):
    first, second = TelegramSplitter().feed(answer["path"].read_bytes() * 2 + b"\r\n")
    assert first == second
    if answer["net_watts"]:
        assert telegram_watts(first) == pytest.approx(float(answer["net_watts"]))
        assert telegram_energy(first, codec_checks.IMPORT) > 0
    else:
        assert codec_checks.cause(telegram_watts, first) == "no-power"
