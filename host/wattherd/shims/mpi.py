"""Starting an MPI program under `srun`, which leaves its ranks to the launcher of the program's own MPI."""

import contextlib
import os
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence

from wattherd.errors import UserError

_LINKAGE_BYTES = 1 << 20
"""The names of a program's libraries lie within so many of its first bytes."""
_OPEN_MPI_NAMES = (b"\0ompi_", b"\0libmpi.so.40", b"\0libmpi_mpifh")


def launcher_for(program: str) -> str | None:
    """Return the mpiexec that suits the program, or None if it uses no MPI. Another would start separate worlds."""
    head = b""
    with contextlib.suppress(OSError), open(shutil.which(program) or program, "rb") as file:
        head = file.read(_LINKAGE_BYTES)
    if not (head.startswith(b"\x7fELF") and b"\0libmpi" in head):
        return None
    is_mpich = not any(name in head for name in _OPEN_MPI_NAMES)
    for path in filter(None, map(shutil.which, ("mpiexec", "mpiexec.mpich" if is_mpich else "mpiexec.openmpi"))):
        if ("hydra" in os.path.basename(os.path.realpath(path))) == is_mpich:
            return path
    mpi = "MPICH" if is_mpich else "Open MPI"
    raise UserError(f"{program} uses {mpi}, whose mpiexec is not on the PATH; load it, or run the program with mpirun")


def launcher_options(nodes: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Return the options, which both MPIs take, for one rank on each of `nodes`. A node may be named again."""
    options = ["-n", str(len(nodes))]
    if "WATTHERD_NODE_ADDRESSES" not in environment:
        return options
    names, addresses = (environment[f"WATTHERD_{name}"].split(",") for name in ("NODELIST", "NODE_ADDRESSES"))
    slots = Counter(addresses[names.index(node)] for node in nodes)
    return [*options, "-host", ",".join(f"{address}:{count}" for address, count in slots.items())]
