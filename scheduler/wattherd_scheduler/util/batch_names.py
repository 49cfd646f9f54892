"""The names that Slurm gives to a batch job's tasks and files."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

NO_ARRAY = 4294967294
"""What Slurm puts for %a in a job that is no array."""
DEFAULT_PARTITION = "main"
CLUSTER = "wattherd"
DEPENDENCY_OPTIONS = {
    "afterok": "after_ok",
    "afterany": "after_any",
    "afternotok": "after_not_ok",
    "aftercorr": "after_corr",
}
"""Each kind of dependency, with the option of `JobRequest` that lists its jobs."""


class ArraySpan(NamedTuple):
    """The extent of an array's task numbers. Each of them is `first` and a multiple of `step`."""

    first: int
    last: int
    step: int
    tasks: int

    @classmethod
    def of(cls, numbers: Sequence[int]) -> ArraySpan:
        first, step = min(numbers), 0
        for number in numbers:
            step = math.gcd(step, number - first)
        return cls(first, max(numbers), step or 1, len(numbers))

    @property
    def places(self) -> int:
        return (self.last - self.first) // self.step + 1

    def raw_id(self, job: int, number: int) -> int:
        """Return a task's own job id. As in Slurm, the last has the array's, and the others those that follow it."""
        return job if number == self.last else job + 1 + (number - self.first) // self.step

    def number_of(self, job: int, raw_id: int) -> int:
        """Return the number of the task that has this job id."""
        return self.last if raw_id == job else self.first + (raw_id - job - 1) * self.step


def slurm_counts(counts: Sequence[int]) -> str:
    """Return a number for each node as Slurm writes them, such as "2(x3),1"."""
    runs = ((count, len(list(run))) for count, run in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def fill_pattern(pattern: str, values: Mapping[str, object]) -> str:
    """Return a file's name with a value for each of sbatch's letters, as in `%j` or `%3a`."""
    if "\\" in pattern:  # in Slurm, a backslash turns all replacement off
        return pattern.replace("\\", "")

    def fill(found: re.Match[str]) -> str:
        value = "%" if found[2] == "%" else values.get(found[2], found[0])
        return f"{value:0{min(10, int(found[1] or 1))}}" if isinstance(value, int) else str(value)

    return re.sub(r"%([0-9]{0,3})(.)", fill, pattern)


def pattern_values(variables: Mapping[str, str]) -> dict[str, object]:
    """Return the values for `fill_pattern`, from the SLURM_* variables of a batch script or of a step's task."""
    job, step = int(variables["SLURM_JOB_ID"]), variables.get("SLURM_STEP_ID")
    index = int(variables.get("SLURM_ARRAY_TASK_ID", NO_ARRAY))
    return {
        "j": job,
        "J": job if step is None else f"{job}.{step}",
        "A": int(variables.get("SLURM_ARRAY_JOB_ID", job)),
        "a": index,
        "b": index % 10,
        "s": "batch" if step is None else int(step),
        "t": int(variables.get("SLURM_PROCID", 0)),
        "n": int(variables.get("SLURM_NODEID", 0)),
        "N": variables.get("SLURMD_NODENAME", ""),
        "u": variables.get("SLURM_JOB_USER") or variables.get("USER", ""),
        "x": variables.get("SLURM_JOB_NAME", ""),
    }
