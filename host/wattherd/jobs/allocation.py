"""From sbatch's many ways to ask for cores, memory and GPUs to what a job holds on its node."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from wattherd.errors import UserError

Resources = dict[str, int]


class Allocation(NamedTuple):
    """The flags that say how large a job is. As in Slurm, a task here is one of the processes that `srun` starts."""

    cores: int | None
    """The cores of each such process."""
    memory_mb: int
    resources: tuple[Resources, ...]
    node_count: int | None
    ntasks: int | None
    ntasks_per_node: int | None
    ntasks_per_gpu: int | None
    cores_per_gpu: int | None
    memory_per_core: int | None
    memory_per_gpu: int | None
    gpus: Resources | None
    gpus_per_node: Resources | None
    gpus_per_task: Resources | None

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> "Allocation":
        allocation = cls(**{name: flags[name] for name in cls._fields})
        allocation._check()
        return allocation

    def options(self) -> dict[str, Any]:
        """Return the options of `JobRequest` that these flags stand for."""
        resources = self._resources()
        gpus = _count_gpus(resources)
        ntasks = self.ntasks or self.ntasks_per_node or (self.ntasks_per_gpu or 0) * gpus
        each = self.cores or -(-(self.cores_per_gpu or 0) * gpus // (ntasks or 1)) or 1
        cores = each * (ntasks or 1)
        memory_mb = self.memory_mb or (self.memory_per_core or 0) * cores or (self.memory_per_gpu or 0) * gpus
        return {"cores": cores, "ntasks": ntasks, "memory_mb": memory_mb, "resources": resources}

    def variables(self) -> dict[str, str]:
        """Return the variables in which sbatch repeats these flags."""
        values = {
            "CPUS_PER_TASK": self.cores,
            "NTASKS_PER_NODE": self.ntasks_per_node,
            "NTASKS_PER_GPU": self.ntasks_per_gpu,
            "CPUS_PER_GPU": self.cores_per_gpu,
            "MEM_PER_CPU": self.memory_per_core,
            "MEM_PER_GPU": self.memory_per_gpu,
            "GPUS": _count_gpus(self.gpus or {}),
            "GPUS_PER_NODE": _count_gpus(self.gpus_per_node or {}),
            "GPUS_PER_TASK": _count_gpus(self.gpus_per_task or {}),
            "GPUS_ON_NODE": _count_gpus(self._resources()),
        }
        return {f"SLURM_{name}": str(value) for name, value in values.items() if value}

    def _resources(self) -> Resources:
        ntasks = self.ntasks or self.ntasks_per_node or 1
        for_tasks = {name: count * ntasks for name, count in (self.gpus_per_task or {}).items()}
        groups = (*self.resources, for_tasks, self.gpus_per_node or {}, self.gpus or {})
        return {name: count for group in groups for name, count in group.items()}

    def _check(self) -> None:
        if (self.node_count or 1) > 1:
            raise UserError(f"--nodes={self.node_count}: a job runs on one node; ask for cores with -n or -c")
        if self.ntasks and self.ntasks_per_node and self.ntasks > self.ntasks_per_node:
            raise UserError("--ntasks is above --ntasks-per-node, and a job runs on one node; give only --ntasks")
        if sum(map(bool, (self.memory_mb, self.memory_per_core, self.memory_per_gpu))) > 1:
            raise UserError("--mem, --mem-per-cpu and --mem-per-gpu each give the job's memory; choose one")
        if (self.ntasks_per_gpu or self.cores_per_gpu or self.memory_per_gpu) and not _count_gpus(self._resources()):
            raise UserError("--cpus-per-gpu, --mem-per-gpu and --ntasks-per-gpu need GPUs; add --gpus")


def _count_gpus(resources: Resources) -> int:
    return sum(count for name, count in resources.items() if name.partition(":")[0] == "gpu")
