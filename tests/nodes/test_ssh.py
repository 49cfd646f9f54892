"""The transport against a real sshd."""

import contextlib
import socket

import pytest

from tests.helpers import need, until
from tests.nodes.lab import run
from tests.nodes.sites import site_of
from wattherd.nodes import probe_node
from wattherd.nodes.specs import ssh_node
from wattherd_scheduler.ssh import Login, session
from wattherd_scheduler.ssh.session import SshSession

pytestmark = pytest.mark.ssh


@pytest.fixture
def pc(lab):
    return lab.node("pc1").boot()


def probe(lab, pc, extra="", **keys):
    site = site_of(extra + lab.site_table([pc], **keys))
    return probe_node(site.nodes["pc1"], site)


def login(lab, pc):
    return Login(pc.address, key=lab.key, known_hosts=lab.known_hosts)


@pytest.mark.parametrize(("engine", "is_advised"), [("builtin", True), ("slurm", False)])
def test_criu_is_advised_only_where_it_would_be_used(lab, pc, engine, is_advised):
    found = probe(lab, pc, f'[site]\nengine = "{engine}"\n', criu="missing")
    assert any("moves only jobs that checkpoint" in note for note in found.notes) == is_advised


def test_a_probe_tells_python_and_criu_and_starts_no_agent(lab, pc):
    found = probe(lab, pc, "[site]\nallow_root_jobs = true\n", criu=need("criu"))
    assert (found.answers, found.criu, found.faults) == (True, True, ())
    assert found.python == pc.shell("/usr/bin/python3 -V").split()[1]
    assert "CRIU works" in found.summary
    assert not (pc.disk / "wattherd-agent" / "pc1").exists()


def test_a_probe_names_what_the_site_file_has_wrong(lab, pc):
    found = probe(lab, pc, mac="02:00:00:00:00:99", accounts={"*": "anne"}, criu="no-criu", cores=512)
    assert "has no account named anne" in found.faults[0]
    assert found.faults[1] == f"has no network card with the mac 02:00:00:00:00:99; it has {pc.mac}"
    assert found.criu is False
    assert "has no program no-criu" in found.notes[0]
    assert "the site file says 512" in found.notes[1]


def test_a_node_that_is_off_is_a_fault_only_if_it_should_be_on(lab, monkeypatch):
    monkeypatch.setattr(session, "CONNECT_SECONDS", 0.2)
    pc = lab.node("pc1")
    assert probe(lab, pc).summary.endswith("it may be off")
    assert not probe(lab, pc).faults
    assert "always_on" in probe(lab, pc, always_on=True).faults[0]
    assert "cannot be woken" in probe(lab, pc, mac=None).faults[0]
    assert pc.events == []


def test_an_unknown_or_changed_host_key_is_refused_before_logging_in(lab, pc):
    lab.known_hosts.write_text("")
    assert f"not in known_hosts; if it is the node's, add it with ssh-keyscan {pc.address}" in probe(lab, pc).faults[0]
    lab.known_hosts.write_text(f"{pc.address} {lab.key.with_suffix('.pub').read_text()}")
    assert "differs from the known one" in probe(lab, pc).faults[0]
    assert "Accepted" not in (pc.disk / "sshd.log").read_text()
    lab.known_hosts.write_text(run(need("ssh-keyscan"), "-H", pc.address))
    assert probe(lab, pc).answers


def test_the_known_kind_of_host_key_is_asked_for(lab, pc):
    pc.shell("ssh-keygen -qt rsa -b 2048 -N '' -f /run/lab/rsa")
    pc.shell(f"{need('sshd')} -f /run/lab/sshd_config -p 2222 -h /run/lab/rsa")
    lab.known_hosts.write_text(f"[{pc.address}]:2222 {pc.shell('cat /run/lab/rsa.pub')}")
    assert until(lambda: probe(lab, pc, ssh_port=2222).answers)


def test_each_way_of_failing_to_start_is_named(lab, pc, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    for name, passphrase in (("other", ""), ("locked", "open sesame")):
        run(need("ssh-keygen"), "-qt", "ed25519", "-N", passphrase, "-f", tmp_path / name)
    for keys, words in (
        ({"ssh_key": str(tmp_path / "other")}, "does not let root in with the key"),
        ({"ssh_key": None}, "does not let root in with any key"),
        ({"ssh_key": str(tmp_path / "locked")}, "has a passphrase"),
        ({"ssh_key": str(tmp_path / "other.pub")}, "is not a private key"),
        ({"ssh_key": str(tmp_path / "none")}, "cannot be read"),
        ({"python": "python3.99"}, "has no python3.99; install Python 3.8 or later"),
        ({"agent_folder": "/tmp"}, "other accounts can write to it"),
        ({"ssh_user": "bob"}, "cannot keep jobs from its key"),
    ):
        assert words in probe(lab, pc, **keys).faults[0]


def test_a_talkative_login_shell_and_a_damaged_copy_of_the_agent_do_no_harm(lab, pc):
    pc.shell("mkdir /run/home/.ssh; echo 'printf Welcome; echo mind the gap >&2' > /run/home/.ssh/rc")
    assert probe(lab, pc).answers
    [zipapp] = (pc.disk / "wattherd-agent").glob("agent-*.pyz")
    zipapp.write_bytes(b"")
    assert probe(lab, pc).answers


def test_no_agent_is_started_on_a_node_that_is_shutting_down(lab, pc):
    pc.shell("mkdir -p /run/systemd/system; touch /run/nologin")
    site = site_of(lab.site_table([pc]))
    with pytest.raises(OSError, match="booting or shutting down"):
        ssh_node(site.nodes["pc1"], site).connect()


def test_three_megabytes_on_each_stream_do_not_stall_it(lab, pc):
    flood = "head -c 3000000 /dev/zero >&2; head -c 3000000 /dev/zero; printf '\\nlast words' >&2; exit 4"
    with contextlib.closing(SshSession(login(lab, pc), flood)) as ssh, ssh.deadline(60, "end"):
        assert sum(map(len, iter(lambda: ssh.recv(1 << 16), b""))) == 3_000_000
        assert ssh.ending() == (4, "last words")


def test_a_pulled_cable_ends_a_quiet_connection(lab, pc, monkeypatch):
    monkeypatch.setattr(session, "KEEP_ALIVE_SECONDS", 0.2)
    monkeypatch.setattr(session, "DEAD_SECONDS", 1)
    with contextlib.closing(SshSession(login(lab, pc), "sleep 600")) as ssh, ssh.deadline(60, "notice"):
        pc.cable(False)
        assert ssh.recv(1) == b""
        assert ssh.ending()[0] is None


def test_a_server_that_says_nothing_times_out(lab, monkeypatch):
    monkeypatch.setattr(session, "LOGIN_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(OSError, match=r"logging in|broke off"):
        SshSession(Login("127.0.0.1", mute.getsockname()[1], key=lab.key, known_hosts=lab.known_hosts), "true")
