#!/usr/bin/env bash
# Usage: .ci/slurm-site.sh [PYTEST ARGUMENT...]
# Runs tests of Slurm 22.05 as sites have it: with slurmdbd and, where this machine allows, with the cgroup plugins.
# Without arguments for pytest, it runs a minute's worth: waking, throttling, requeueing, limits and the grace.
set -euo pipefail
cd "$(dirname "$0")/.."

export WATTHERD_TEST_SLURM_WITH=slurmdbd
if [ -w /sys/fs/cgroup/freezer ] && [ -w /sys/fs/cgroup/cpuset ]; then
    WATTHERD_TEST_SLURM_WITH+=,cgroup
else
    echo "Slurm's cgroup plugins are not tried: this machine has no cgroups of version 1 to write to."
fi

(($#)) || set -- tests/slurm/test_power.py tests/contract/test_batch.py -k '22.05 and (thriftiest or grace or umask)'
.venv/bin/pytest --quiet "$@" || .ci/retry.sh $? .venv/bin/pytest
echo "Slurm passed with $WATTHERD_TEST_SLURM_WITH."
