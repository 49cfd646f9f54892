"""Merging the copies that several nodes had of one folder."""

from wattherd_scheduler.util import archive
from wattherd_scheduler.util.merge import Changes, merge


def packed(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with folder.with_suffix(".tar").open("wb") as file:
        archive.pack(folder, file)
    return folder.with_suffix(".tar")


def test_each_node_s_changes_and_deletions_count_and_a_clash_loses_nothing(tmp_path):
    stale = {"kept": "0", "d/rank-1": "0", "old": "0", "remade": "0"}
    base = packed(tmp_path / "a", {**stale, "d/rank-0": "a", "same": "x", "clash": "a"})
    changes = [
        Changes("b", packed(tmp_path / "b", {"d/rank-1": "b", "same": "x"}), ["old", "remade", "d/rank-0"]),
        Changes("c", packed(tmp_path / "c", {"remade": "c", "clash": "c"}), []),
    ]
    assert merge(base, stale, changes, tmp_path / "all.tar") == ["clash"]
    with (tmp_path / "all.tar").open("rb") as file:
        paths = archive.unpack(file, tmp_path / "all")
    found = {str(path.relative_to(tmp_path / "all")): path.read_text() for path in paths}
    assert found == {
        "kept": "0",
        "d/rank-0": "a",
        "d/rank-1": "b",
        "remade": "c",
        "same": "x",
        "clash": "a",
        "clash.c": "c",
    }
