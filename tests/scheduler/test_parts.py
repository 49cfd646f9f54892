"""The wire, archives, checkpoint folders and the zipapp."""

import ast
import io
import os
import tarfile
import zipfile

import pytest

from wattherd_scheduler.agent.checkpoint import CheckpointFolder
from wattherd_scheduler.protocol import serialization
from wattherd_scheduler.protocol.framing import Decoder, Frame, WireError
from wattherd_scheduler.system.agent_dir import AgentDir
from wattherd_scheduler.transport import bundle
from wattherd_scheduler.util import archive


def test_messages_survive_any_cutting():
    stream = Frame("a", {"n": 1}, b"\0data").encode() + Frame("b").encode()
    decoder = Decoder()
    messages = [message for byte in stream for message in decoder.feed(bytes([byte]))]
    assert [(m.kind, m.fields, m.data) for m in messages] == [("a", {"n": 1}, b"\0data"), ("b", {}, b"")]


def test_a_login_banner_is_quoted_not_awaited():
    with pytest.raises(WireError, match="Welcome to"):
        Decoder().feed(b"Welcome to the lab\n")


def tar_of(*entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, link in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE if link else tarfile.REGTYPE, link
            tar.addfile(entry)
    return io.BytesIO(buffer.getvalue())


def test_unpacking_never_leaves_the_folder(tmp_path):
    for name in ("../out", f"{tmp_path}/out", "a/../../out"):
        with pytest.raises(archive.ArchiveError):
            archive.unpack(tar_of((name, "")), tmp_path / "in")
    archive.unpack(tar_of(("up", ".."), ("up/out", ""), ("latest", "up/out")), tmp_path / "in")
    assert os.listdir(tmp_path) == ["in"]
    assert (tmp_path / "in/latest").is_symlink()


def test_packing_takes_patterns_and_only_the_owners_files(tmp_path):
    for name in ("a.csv", "b.txt", "deep/er/c.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    os.mkfifo(tmp_path / "pipe.csv")
    for patterns, owner, names in (
        (["*.csv"], None, {"a.csv"}),
        (["**/*.csv"], os.geteuid(), {"a.csv", "deep/er/c.csv"}),
        (["*.csv"], os.geteuid() + 1, set()),
    ):
        buffer = io.BytesIO()
        archive.pack(tmp_path, buffer, patterns, owner)
        with tarfile.open(fileobj=io.BytesIO(buffer.getvalue())) as tar:
            assert set(tar.getnames()) == names


def test_a_checkpoint_is_whole_once_it_is_closed_and_has_settled(tmp_path):
    folder, pids = CheckpointFolder(tmp_path), [os.getpid()]
    assert not folder.is_whole(pids, 10)
    with (tmp_path / "state.tmp").open("w"):
        (tmp_path / "state.tmp").rename(tmp_path / "state")
        assert not any(folder.is_whole(pids, now) for now in (11, 20))
    (tmp_path / "more.part").touch()
    assert not any(folder.is_whole(pids, now) for now in (21, 30))
    (tmp_path / "more.part").rename(tmp_path / "more")
    assert [folder.is_whole(pids, now) for now in (31, 32, 33)] == [False, False, True]


def test_a_command_that_has_used_the_marker_is_held_to_it(tmp_path):
    (tmp_path / ".done").touch()
    folder = CheckpointFolder(tmp_path)
    (tmp_path / ".done").rename(tmp_path / "state")
    assert not any(folder.is_whole([], now) for now in (1, 100))


def test_an_exception_that_cannot_be_unpickled_still_arrives():
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(first + second)

    with pytest.raises(RuntimeError, match="Awkward: ab"):
        serialization.unpack_result(serialization.pack_error(Awkward("a", "b")))


def test_the_zipapp_is_the_same_each_time_and_is_python_3_8():
    assert bundle.zipapp() == bundle.zipapp.__wrapped__()
    with zipfile.ZipFile(io.BytesIO(bundle.zipapp())) as app:
        for name in app.namelist():
            if name.endswith(".py"):
                ast.parse(app.read(name), name, feature_version=(3, 8))


def test_an_agents_log_keeps_its_end(tmp_path):
    home = AgentDir(tmp_path)
    home.make()
    with home.log.open("ab", buffering=0) as log:
        log.write(b"old\n" * 300_000 + b"new\n")
        home.trim_log()
        log.write(b"newer\n")
    assert home.log.read_bytes() == b"old\n" * (2**17 - 1) + b"new\nnewer\n"
