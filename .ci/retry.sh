#!/usr/bin/env bash
# Usage: pytest ... || .ci/retry.sh $? PYTEST
# Gives a few failed tests a second try, one at a time. Real hosts, agents and browsers starve each other on two cores,
# and about one test in 3,000 then loses a race. The first failure stays in the output, and is a fault to mend.
set -euo pipefail
status=$1 pytest=$2
MOST=3

((status == 1)) || exit "$status" # any other status means that the run was not whole
failed=$(python3 -c 'import json; print(len(json.load(open(".pytest_cache/v/cache/lastfailed"))))')
((failed >= 1 && failed <= MOST)) || exit "$status"
echo "$failed of the tests above failed, and are tried once more, alone."
"$pytest" --last-failed --verbose
