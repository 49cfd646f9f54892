# Runs each of Snakemake's jobs on wattherd. It needs snakemake-executor-plugin-cluster-generic, and `wattherd` on the PATH.
executor: cluster-generic
cluster-generic-submit-cmd: submit.py
cluster-generic-status-cmd: status.py
cluster-generic-cancel-cmd: cancel.sh
jobs: 100
latency-wait: 30
