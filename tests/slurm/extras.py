"""What real sites add to Slurm, for a run of the tests that asks for it, as `.ci/slurm-site.sh` does.

`WATTHERD_TEST_SLURM_WITH=slurmdbd,cgroup` adds slurmdbd on MariaDB with limits enforced, and `proctrack/cgroup` and
`task/cgroup` inside cgroups of version 1 that the test makes. It needs Debian's `slurmdbd` and `mariadb-server-core`.
"""

import os
import subprocess
from pathlib import Path

from tests.helpers import need, until

WITH = set(os.environ.get("WATTHERD_TEST_SLURM_WITH", "").split(","))
CGROUPS = Path("/sys/fs/cgroup")
CONTROLLERS = ("freezer", "cpuset")
ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.socket
AccountingStorageEnforce=associations,limits,qos
PriorityType=priority/multifactor
"""
SLURMDBD = """\
AuthInfo=socket={folder}/munge.socket
DbdHost=localhost
SlurmUser=root
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""
# slurmd sees the cgroups that were made for it as the roots, and no others, so it can touch nothing else.
JOIN = 'for each in $CONTROLLERS; do echo $$ > "$CGROUPS/$each/$OWN/cgroup.procs"; done; exec "$@"'
MOUNT = """mount -t tmpfs none $CGROUPS
for each in $CONTROLLERS; do mkdir $CGROUPS/$each; mount -t cgroup -o $each none $CGROUPS/$each; done; exec "$@"
"""


def configure(conf, folder):
    """slurm.conf's text, with what this run adds."""
    if "cgroup" in WITH:
        conf = conf.replace("proctrack/linuxproc", "proctrack/cgroup").replace("task/none", "task/cgroup")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\nConstrainCores=yes\n")
    return conf + (ACCOUNTING.format(folder=folder) if "slurmdbd" in WITH else "")


def start_accounting(cluster, start):
    if "slurmdbd" not in WITH:
        return
    folder = cluster.folder
    install = [need("mariadb-install-db"), "--no-defaults", "--user=root", f"--datadir={folder}/database"]
    subprocess.run(install, check=True, capture_output=True)
    options = ["--no-defaults", "--user=root", "--skip-grant-tables", "--innodb-flush-log-at-trx-commit=0"]
    start("mariadb", [need("mariadbd"), *options, f"--datadir={folder}/database", f"--socket={folder}/mariadb.socket"])
    until((folder / "mariadb.socket").exists, "MariaDB")
    (folder / "slurmdbd.conf").write_text(SLURMDBD.format(folder=folder))
    (folder / "slurmdbd.conf").chmod(0o600)
    start("slurmdbd", [need("slurmdbd"), "-D"])

    def add(*words):
        command = [*cluster.enter, need("sacctmgr"), "-i", "add", *words]
        return subprocess.run(command, env=cluster.env, capture_output=True).returncode == 0

    until(lambda: add("cluster", cluster.name), "slurmdbd")
    assert add("user", "nobody", "account=root")


def in_own_cgroups(name):
    """The words that start a command in new cgroups of this name."""
    if "cgroup" not in WITH:
        return []
    for controller in CONTROLLERS:
        (CGROUPS / controller / name).mkdir(exist_ok=True)
    for file in ("cpuset.cpus", "cpuset.mems"):
        (CGROUPS / "cpuset" / name / file).write_text((CGROUPS / "cpuset" / file).read_text())
    variables = ["env", f"CGROUPS={CGROUPS}", f"CONTROLLERS={' '.join(CONTROLLERS)}", f"OWN={name}"]
    return [*variables, "sh", "-ec", JOIN, "-", "unshare", "--cgroup", "--mount", "sh", "-ec", MOUNT, "-"]


def remove_cgroups(name):
    for root in (CGROUPS / controller / name for controller in CONTROLLERS if "cgroup" in WITH):
        for folder, _, _ in os.walk(root, topdown=False):
            until(lambda folder=folder: _try_remove(folder), f"{folder} to empty")


def _try_remove(folder):
    try:
        os.rmdir(folder)
    except OSError:
        return not os.path.exists(folder)
    return True
