"""One archive from the copies that several nodes had of a folder. They all began with the same files."""

from __future__ import annotations

import contextlib
import hashlib
import tarfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wattherd_scheduler.util.archive import ArchiveError

_BUFFER = 1 << 20
if TYPE_CHECKING:
    _Entry = tuple[tarfile.TarFile, tarfile.TarInfo]


class Changes(NamedTuple):
    """What one node did to its copy."""

    node: str
    archive: Path
    """Its new and changed files."""
    deleted: Collection[str]


def merge(base: Path, unchanged: Collection[str], changes: Sequence[Changes], target: Path) -> list[str]:
    """Write `base`, which is one node's whole copy, with the other nodes' changes. `unchanged` names files of `base`.

    Return the files that several nodes wrote differently. The later ones of those have their node's name added.
    """
    deleted = {name for each in changes for name in each.deleted}
    clashes = []
    try:
        with contextlib.ExitStack() as stack:
            tar = stack.enter_context(tarfile.open(base, "r:"))
            kept = {entry.name: (tar, entry) for entry in tar if entry.name in unchanged and entry.name not in deleted}
            written = {entry.name: (tar, entry) for entry in tar if entry.name not in unchanged}
            for each in changes:
                tar = stack.enter_context(tarfile.open(each.archive, "r:"))
                for entry in tar:
                    if _differ(written.setdefault(entry.name, (tar, entry)), (tar, entry)):
                        clashes.append(entry.name)
                        entry.name, entry.pax_headers = f"{entry.name}.{each.node}", {}
                        written[entry.name] = tar, entry
            with tarfile.open(target, "w") as merged:
                for tar, entry in {**kept, **written}.values():
                    merged.addfile(entry, tar.extractfile(entry) if entry.isfile() else None)
    except tarfile.TarError as error:
        raise ArchiveError(f"a node's archive is damaged ({error})") from None
    return sorted(set(clashes))


def _differ(one: _Entry, other: _Entry) -> bool:
    return one[1] is not other[1] and _content(*one) != _content(*other)


def _content(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> tuple[bytes, str, bytes]:
    digest, file = hashlib.sha256(), tar.extractfile(entry) if entry.isfile() else None
    while file and (piece := file.read(_BUFFER)):
        digest.update(piece)
    return entry.type, entry.linkname, digest.digest()
