"""Writes the records from the released commit, whatever is checked out. Run it after widening what they cover.

python -m tests.released.record
"""

import subprocess
import tempfile
from pathlib import Path

from tests.helpers import ROOT
from tests.released.commands import describe_commands
from tests.released.python_names import describe_names, find_pickled_paths, find_subjects
from tests.released.record_files import write_record
from tests.released.release import unpack_release
from tests.released.site_keys import describe_site_keys


def record_declarations():
    """Record what the imported wattherd declares. `main` runs this in a Python that imports the release."""
    subjects = find_subjects()
    write_record("commands", describe_commands())
    write_record("site-keys", describe_site_keys())
    write_record("python-names", describe_names(subjects))
    write_record("pickled-paths", find_pickled_paths(subjects))


def main():
    from tests.released.tour import take_tour  # the rig under it needs today's wattherd

    with tempfile.TemporaryDirectory() as tree, tempfile.TemporaryDirectory() as folder:
        release = unpack_release(Path(tree))
        script = "from tests.released.record import record_declarations; record_declarations()"
        subprocess.run([*release.python, "-c", script], cwd=ROOT, check=True)
        for name, record in take_tour(Path(folder), release.python).items():
            write_record(name, record)


if __name__ == "__main__":
    main()
