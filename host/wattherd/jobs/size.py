"""From sbatch's many ways to ask for cores, memory and GPUs to what a job holds on each of its nodes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from wattherd.errors import UserError
from wattherd_scheduler.util.gpus import count_cards

Resources = dict[str, int]


class JobSize(NamedTuple):
    """The flags that say how large a job is. As in Slurm, a task here is one of the processes that `srun` starts."""

    cores: int | None
    """The cores of each such process."""
    min_cores: int | None
    """The least cores on each node."""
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
    def from_flags(cls, flags: Mapping[str, Any]) -> "JobSize":
        size = cls(**{name: flags[name] for name in cls._fields})
        size._check()
        return size

    def options(self) -> dict[str, Any]:
        """Return the options of `JobRequest` that these flags stand for."""
        resources = self._resources()
        gpus = count_cards(resources)
        ntasks = self._ntasks_on_node or (self.ntasks_per_gpu or 0) * gpus
        each = self.cores or -(-(self.cores_per_gpu or 0) * gpus // (ntasks or 1)) or 1
        cores = max(each, -(-(self.min_cores or 0) // (ntasks or 1))) * (ntasks or 1)
        memory_mb = self.memory_mb or (self.memory_per_core or 0) * cores or (self.memory_per_gpu or 0) * gpus
        options = {"cores": cores, "ntasks": ntasks, "memory_mb": memory_mb, "resources": resources}
        if self._width > 1:
            total = self.ntasks if self.ntasks and self.ntasks % self._width else 0
            options.update(node_count=self._width, ntasks=ntasks or 1, total_ntasks=total)
        return options

    def variables(self) -> dict[str, str]:
        """Return the variables in which sbatch repeats these flags."""
        values = {
            "CPUS_PER_TASK": self.cores,
            "NTASKS_PER_NODE": self.ntasks_per_node,
            "NTASKS_PER_GPU": self.ntasks_per_gpu,
            "CPUS_PER_GPU": self.cores_per_gpu,
            "MEM_PER_CPU": self.memory_per_core,
            "MEM_PER_GPU": self.memory_per_gpu,
            "GPUS": count_cards(self.gpus or {}),
            "GPUS_PER_NODE": count_cards(self.gpus_per_node or {}),
            "GPUS_PER_TASK": count_cards(self.gpus_per_task or {}),
            "GPUS_ON_NODE": count_cards(self._resources()),
        }
        return {f"SLURM_{name}": str(value) for name, value in values.items() if value}

    @property
    def _width(self) -> int:
        """Return the number of nodes. Without --nodes, it is as many as --ntasks-per-node makes necessary."""
        return self.node_count or (
            -(-self.ntasks // self.ntasks_per_node) if self.ntasks and self.ntasks_per_node else 1
        )

    @property
    def _ntasks_on_node(self) -> int:
        return -(-self.ntasks // self._width) if self.ntasks else self.ntasks_per_node or 0

    def _resources(self) -> Resources:
        ntasks = self._ntasks_on_node or 1
        for_job = {name: count // self._width for name, count in (self.gpus or {}).items()}
        for_tasks = {name: count * ntasks for name, count in (self.gpus_per_task or {}).items()}
        groups = (*self.resources, for_tasks, self.gpus_per_node or {}, for_job)
        return {name: count for group in groups for name, count in group.items()}

    def _check(self) -> None:
        if self.ntasks and self.ntasks < self._width:
            raise UserError(f"--ntasks={self.ntasks} would leave some of the {self._width} nodes empty; lower --nodes")
        if self.ntasks_per_node and self._ntasks_on_node > self.ntasks_per_node:
            raise UserError("--ntasks is above --nodes times --ntasks-per-node; leave one of the three out")
        if any(count % self._width for count in (self.gpus or {}).values()):
            raise UserError(f"--gpus cannot be divided evenly among {self._width} nodes; give --gpus-per-node")
        if sum(map(bool, (self.memory_mb, self.memory_per_core, self.memory_per_gpu))) > 1:
            raise UserError("--mem, --mem-per-cpu and --mem-per-gpu each give the job's memory; choose one")
        if (self.ntasks_per_gpu or self.cores_per_gpu or self.memory_per_gpu) and not count_cards(self._resources()):
            raise UserError("--cpus-per-gpu, --mem-per-gpu and --ntasks-per-gpu need GPUs; add --gpus")
