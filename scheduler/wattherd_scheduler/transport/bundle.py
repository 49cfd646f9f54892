"""The agent as one file, for a node that has only Python."""

import functools
import importlib.util
import io
import marshal
import zipfile
from pathlib import Path

_PARTS = {
    "wattherd_scheduler": (
        *("__init__.py", "util/*.py", "protocol/*.py"),
        *("agent/*.py", "agent/slurm/*.py", "system/*.py", "throttle/*.py"),
    ),
    "wattherd_firmware": ("__init__.py", "protocol.py", "protocol/*.py"),
    "cloudpickle": ("*.py",),
}
_MAIN = b"from wattherd_scheduler.agent.cli import main\n\nmain()\n"
_UNCHECKED = (1).to_bytes(4, "little")


@functools.cache
def zipapp() -> bytes:
    """The same bytes for the same code. The byte code inside is for a quick start; another Python ignores it."""
    sources = {"__main__.py": _MAIN}
    for package, patterns in _PARTS.items():
        spec = importlib.util.find_spec(package)
        assert spec
        assert spec.origin
        folder = Path(spec.origin).parent
        for path in (path for pattern in patterns for path in folder.glob(pattern)):
            sources[f"{package}/{path.relative_to(folder)}"] = path.read_bytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sorted(sources.items()):
            code = marshal.dumps(compile(source, name, "exec", dont_inherit=True), 2)  # later versions vary by the run
            header = importlib.util.MAGIC_NUMBER + _UNCHECKED + importlib.util.source_hash(source)
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED)
            archive.writestr(zipfile.ZipInfo(name + "c"), header + code, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
