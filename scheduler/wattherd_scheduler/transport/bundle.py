"""The agent as one file, for a node that has only Python."""

import functools
import hashlib
import importlib.util
import io
import marshal
import sys
import zipfile
from pathlib import Path
from types import CodeType

_PARTS = {
    "wattherd_scheduler": (
        *("__init__.py", "util/*.py", "protocol/*.py"),
        *("agent/*.py", "agent/*/*.py", "system/*.py", "throttle/*.py", "hardware/*.py"),
    ),
    "wattherd_firmware": ("__init__.py", "protocol.py", "protocol/*.py"),
    "cloudpickle": ("*.py",),
    "pynvml": ("pynvml.py",),
}
_MAIN = "from wattherd_scheduler.agent.cli import main\n\nmain(build={!r})\n"
_UNCHECKED = (1).to_bytes(4, "little")


@functools.cache
def _sources() -> dict[str, bytes]:
    sources = {}
    for package, patterns in _PARTS.items():
        spec = importlib.util.find_spec(package)
        assert spec
        assert spec.origin
        folder = Path(spec.origin).parent
        top = folder.parent if spec.submodule_search_locations else folder  # a package, or a module of one file
        for path in (path for pattern in patterns for path in folder.glob(pattern)):
            sources[str(path.relative_to(top))] = path.read_bytes()
    return sources


@functools.cache
def build_id() -> str:
    """Return a digest of the agent's code, by which a host knows an agent of another version."""
    return hashlib.sha256(repr(sorted(_sources().items())).encode()).hexdigest()[:16]


@functools.cache
def zipapp() -> bytes:
    """Return the agent, as the same bytes for the same code. Its byte code speeds the start on this Python version."""
    sources = {**_sources(), "__main__.py": _MAIN.format(build_id()).encode()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sorted(sources.items()):
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED)
            if name == "pynvml.py":  # it is large, and only a node with NVIDIA's cards needs it
                continue
            code = _marshalled(compile(source, name, "exec", dont_inherit=True))
            header = importlib.util.MAGIC_NUMBER + _UNCHECKED + importlib.util.source_hash(source)
            archive.writestr(zipfile.ZipInfo(name + "c"), header + code, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _marshalled(code: CodeType) -> bytes:
    """Return byte code as the same bytes in each run, which marshal's later formats give only for a fresh copy."""
    if sys.version_info < (3, 14):
        return marshal.dumps(code, 2)
    return marshal.dumps(marshal.loads(marshal.dumps(code)))  # format 2 cannot hold this Python's constant slices
