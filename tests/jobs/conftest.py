"""One real host with two local nodes, and people to use it."""

import pytest

from tests.host.rig import SITE, Rig
from wattherd import Executor
from wattherd.web.auth.accounts import Accounts

PEOPLE = {"ada": "user", "bob": "user", "vera": "viewer"}


@pytest.fixture(scope="package")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("jobs"), SITE + "always_on = true\n") as made:
        yield made


@pytest.fixture(scope="package")
def tokens(rig):
    accounts = Accounts(rig.data)
    for name, role in PEOPLE.items():
        accounts.add(name, role)
    return {name: accounts.issue(name, "token") for name in PEOPLE} | {"host": (rig.data / "token").read_text()}


@pytest.fixture
def run(rig, tmp_path):
    """A command in the test's own folder, which must exit with `status`."""

    def run(*arguments, status=0, env=None, **options):
        done = rig.wattherd(*arguments, cwd=tmp_path, env={**rig.env, **(env or {})}, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def cluster(rig, tokens, tmp_path):
    executor = Executor(rig.url, tokens["host"], folder=tmp_path, patience=60)
    yield executor
    executor.shutdown(cancel_futures=True)
