#!/usr/bin/env bash
# Usage: .ci/versions.sh newest|lowest [PYTEST ARGUMENT...]
# Runs tests in an environment of their own: on the newest Python, or with the lowest versions that pyproject.toml allows.
# Without arguments for pytest, it runs under a minute's worth: real hosts and agents, or a test of each library.
set -euo pipefail
cd "$(dirname "$0")/.."
kind=$1
shift
venv=.tools/venv-$kind
uv=${UV:-.venv/bin/uv}

tests=(tests/jobs/test_executor.py tests/test_text.py tests/alerts tests/web/test_pages.py tests/store/test_samples.py)
case $kind in
newest)
    python=.tools/python-newest/bin/python resolution=highest
    [ -x $python ] || micromamba create --yes --quiet --prefix "$PWD/.tools/python-newest" --channel conda-forge 'python>=3.14'
    tests+=(tests/jobs/test_other_clocks_and_pools.py tests/scheduler/test_{parts,running}.py tests/site tests/util)
    ;;
lowest)
    python=.venv/bin/python resolution=lowest-direct
    tests+=(tests/boards/test_tools.py tests/common tests/control/test_decide.py tests/loads/test_reading.py)
    tests+=(tests/meters/test_{mqtt,tls}.py tests/nodes/test_known_hosts.py tests/web/test_edit.py)
    ;;
*) echo "Usage: $0 newest|lowest [PYTEST ARGUMENT...]" >&2 && exit 2 ;;
esac

export UV_NATIVE_TLS=true
$uv venv --quiet --clear --python $python "$venv"
$uv pip install --quiet --python "$venv" --compile-bytecode --resolution $resolution --editable '.[cloud]'
$uv pip install --quiet --python "$venv" aiosmtpd hypothesis openpyxl psutil pymodbus pytest pytest-timeout pytest-xdist

(($#)) || set -- "${tests[@]}"
"$venv/bin/pytest" --quiet --numprocesses 3 --dist loadfile \
    -m "not (ssh or firmware or web or slurm or hardware or cloud or service or released or shared)" "$@" ||
    .ci/retry.sh $? "$venv/bin/pytest"
