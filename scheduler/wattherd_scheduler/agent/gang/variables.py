"""What a gang's command is told of its nodes: for itself, for MPI's launchers, for srun and for torchrun."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wattherd_scheduler.util.batch_names import slurm_counts
from wattherd_scheduler.util.gpus import count_cards
from wattherd_scheduler.util.hostlist import compress, expand

RSH, HYDRA_HOSTS, OPEN_MPI_HOSTS = "rsh", "hosts", "hostfile"
"""The names of these files in the gang's folder."""
MPI_DEFAULTS = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
"""Open MPI would bind the ranks of every job on a node to its first cores."""


def ranks_per_node(job: Mapping[str, Any]) -> list[int]:
    """Return each node's number of ranks. Where they cannot be equal, the first nodes have one more."""
    width = job["node_count"]
    each, more = divmod(job["total_ntasks"] or width * (job["ntasks"] or 1), width)
    return [each + (place < more) for place in range(width)]


def host_files(addresses: Sequence[str], ranks: Sequence[int]) -> dict[str, str]:
    """Return the text of each MPI's list of hosts, by the file's name. Nodes on one machine are one host."""
    slots: Counter[str] = Counter()
    for address, count in zip(addresses, ranks):  # noqa: B905
        slots[address] += count
    return {
        HYDRA_HOSTS: "".join(f"{address}:{count}\n" for address, count in slots.items()),
        OPEN_MPI_HOSTS: "".join(f"{address} slots={count}\n" for address, count in slots.items()),
    }


def of_node(name: str, place: int) -> dict[str, str]:
    """Return the variables that differ from node to node."""
    return {**dict.fromkeys(("WATTHERD_NODE_RANK", "NODE_RANK", "PET_NODE_RANK"), str(place)), "SLURMD_NODENAME": name}


def of_gang(job: Mapping[str, Any], addresses: Mapping[str, str], folder: Path, port: int) -> dict[str, str]:
    """Return the variables that all nodes share. `addresses` are by name, and `port` is free on the first node."""
    rsh, cards = folder / RSH, count_cards(job["resources"])
    values = {
        "WATTHERD_NODELIST": ",".join(addresses),
        "WATTHERD_NODE_ADDRESSES": ",".join(addresses.values()),
        "WATTHERD_RSH": rsh,
        **dict.fromkeys(("WATTHERD_NNODES", "PET_NNODES"), len(addresses)),
        **dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR"), next(iter(addresses.values()))),
        **dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), port),
        "PET_NPROC_PER_NODE": cards if cards and (job["ntasks"] or 1) == 1 else 1,
        "HYDRA_HOST_FILE": folder / HYDRA_HOSTS,
        "HYDRA_RMK": "user",
        "HYDRA_LAUNCHER": "rsh",
        "HYDRA_LAUNCHER_EXEC": rsh,
        "HYDRA_ENV": "none",  # the remote shell passes the variables on, and leaves each node its own cards
        **dict.fromkeys(("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"), folder / OPEN_MPI_HOSTS),
        **dict.fromkeys(("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"), rsh),
        **dict.fromkeys(("OMPI_MCA_plm_rsh_no_tree_spawn", "PRTE_MCA_plm_ssh_no_tree_spawn"), 1),
    }
    return {name: str(value) for name, value in values.items()}


def for_slurm(job: Mapping[str, Any], names: Sequence[str], cores: int) -> dict[str, str]:
    """Return those of Slurm's variables that differ from a one-node job's."""
    ranks, short = ranks_per_node(job), compress(names)
    values = {
        **dict.fromkeys(("JOB_NODELIST", "NODELIST"), short if expand(short) == tuple(names) else ",".join(names)),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), len(names)),
        **dict.fromkeys(("NTASKS", "NPROCS"), sum(ranks)),
        "JOB_CPUS_PER_NODE": slurm_counts([cores] * len(names)),
        "TASKS_PER_NODE": slurm_counts(ranks),
    }
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


NAMES = frozenset([*of_node("", 0), *of_gang({"resources": {}, "ntasks": 1}, {"": ""}, Path(), 0)])
"""A job that a gang submits must not inherit these."""
