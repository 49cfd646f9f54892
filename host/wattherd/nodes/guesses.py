"""A machine's watts and times, guessed from what it is made of. The controller learns the real watts."""

from wattherd_scheduler.system.inventory import Inventory

IDLE_WATTS, CORE_IDLE_WATTS, CORE_BUSY_WATTS = 40, 2, 6
BOARD_IDLE_WATTS, BOARD_CORE_BUSY_WATTS, MAX_BOARD_CORES = 4, 2, 8
"""An ARM machine with so few cores is taken for a single board, such as a Raspberry Pi."""
GPU_WATTS, GPU_IDLE_SHARE = 250, 0.08
"""The first stands for a card that does not tell its power limit."""
SERVER_CORES = 32
"""A machine with so many cores is taken for a server, which boots slowly and whose BMC draws power while it is off."""


def watts_by_cores(cores: int) -> tuple[float, float]:
    """Return the watts of a desktop or server, idle and at full load."""
    idle = IDLE_WATTS + CORE_IDLE_WATTS * cores
    return idle, idle + CORE_BUSY_WATTS * cores


def guess_figures(machine: Inventory) -> dict[str, int]:
    """Return the site file's keys for the machine's watts and times."""
    idle, full = watts_by_cores(machine.cores)
    if machine.processor_watts:
        full = idle + machine.processor_watts
    elif machine.arch.startswith(("arm", "aarch")) and machine.cores <= MAX_BOARD_CORES:
        idle, full = BOARD_IDLE_WATTS, BOARD_IDLE_WATTS + BOARD_CORE_BUSY_WATTS * machine.cores
    cards = sum(watts or GPU_WATTS for _, watts in machine.gpus)
    is_server = machine.cores >= SERVER_CORES
    return {
        "off_watts": 10 if is_server else 2,
        "idle_watts": round(idle + GPU_IDLE_SHARE * cards),
        "full_watts": round(full + cards),
        "boot_seconds": 180 if is_server else 60,
        "stop_seconds": 30 if is_server else 20,
    }
