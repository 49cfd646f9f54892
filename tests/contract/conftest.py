"""One host for each engine. Every test in this folder runs on all of them."""

import pytest

from tests.host.rig import SITE, Rig
from tests.slurm.cluster import VERSIONS
from tests.slurm.lab import lab
from wattherd.web.auth.accounts import Accounts

LAB = (
    SITE.replace("cores = 1", "cores = 4").replace("sample_seconds = 0.2", "sample_seconds = 1")
    + 'always_on = true\naccounts = { bob = "nobody" }\n'
)
ENGINES = ["builtin", *(pytest.param(version, marks=pytest.mark.slurm, id=f"slurm-{version}") for version in VERSIONS)]


@pytest.fixture(scope="package", params=ENGINES)
def rig(request, tmp_path_factory):
    folder, nodes = tmp_path_factory.mktemp("contract"), dict.fromkeys(("pc1", "pc2"), "CPUs=4 RealMemory=1000")
    partition = "PartitionName=all Nodes=pc[1-2] Default=YES"
    with Rig(folder, LAB) if request.param == "builtin" else lab(request.param, folder, LAB, nodes, partition) as made:
        accounts = Accounts(made.data)
        for name in ("ada", "bob"):
            accounts.add(name, "user")
        made.tokens = {name: accounts.issue(name, "token") for name in ("ada", "bob")}
        yield made


@pytest.fixture
def run(rig, tmp_path):
    """A command in the test's own folder, which must exit with `status`."""

    def run(*arguments, status=0, env=None, **options):
        done = rig.wattherd(*arguments, cwd=tmp_path, env={**rig.env, **(env or {})}, **options)
        assert done.returncode == status, done.stderr
        return done

    return run
