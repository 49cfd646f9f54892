"""Hold a real host's API against its own OpenAPI document with schemathesis, which the extra `fuzz` installs.

python -m tests.fuzz.api --max-examples 50

Flags go to `schemathesis run`. It needs root: the host runs in a network namespace that has only loopback, where none
of its nodes can come up, so no generated job runs and no generated address is reached.
"""

import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.helpers import need
from tests.host.rig import SITE, Rig
from wattherd.web.auth.accounts import Accounts

ISOLATED = "--isolated"
UNREACHABLE = """\
driver = "ssh"
address = ["127.0.0.2", "127.0.0.3"]
mac = ["02:00:00:00:00:01", "02:00:00:00:00:02"]
wake_broadcast = "127.0.0.1"
stop_command = "true"

[[boards]]
name = "rack1"
nodes = "pc2"
host = "127.0.0.1"

[tariff]
currency = "EUR"
price_per_kwh = 0.25
"""
CONFIG = """\
[checks]
# Rules that span fields, and names that must exist, are beyond a schema, so the host refuses much that fits it.
positive_data_acceptance.enabled = false
# The host takes 0 for false and "5" for 5, and released callers may count on that.
negative_data_rejection.enabled = false
# GET /api/reports/{key} also answers at /api/reports/sweep, so that allows GET.
allow_header_conformance.enabled = false

[dictionaries]
jobs.values = ["1", "2", "3", "3_1"]
numbers.values = [1, 2]
names.values = ["rack1", "ada"]
nodes.values = ["pc1", "pc[1-2]"]
revisions.values = ["REVISION"]

[parameters]
"query.wait" = 0
"body.wait" = 0
"path.id" = { dictionary = "jobs", probability = 0.8 }
"path.number" = { dictionary = "numbers", probability = 0.3 }
"path.name" = { dictionary = "names", probability = 0.6 }
"path.nodes" = { dictionary = "nodes", probability = 0.7 }
"body.revision" = { dictionary = "revisions", probability = 0.9 }
"""


def run(folder, flags):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this must run in a network namespace of its own"
    subprocess.run([need("ip"), "link", "set", "lo", "up"], check=True)
    with Rig(folder, SITE.replace('driver = "local"\n', UNREACHABLE), echo=False) as rig:
        Accounts(rig.data).add("ada", "user")
        for items in ([], [], [{"number": 0}, {"number": 1}]):
            rig.client.post("/api/jobs", {"command": ["true"], "items": items})
        rig.client.post("/api/overrides", {"kind": "cap", "watts": 500, "minutes": 60})
        (folder / "schemathesis.toml").write_text(CONFIG.replace("REVISION", rig.client.get("/api/rules")["revision"]))
        header = f"Authorization: Bearer {(rig.data / 'token').read_text().strip()}"
        command = [need("schemathesis"), "run", f"{rig.url}/api/openapi.json", "--url", rig.url, "-H", header, *flags]
        status = subprocess.call(command, cwd=folder)
    print(f"The host's log is {folder / 'serve.log'}, and has {rig.log.count('Traceback')} tracebacks.")
    return status or int("Traceback" in rig.log)


if __name__ == "__main__":
    if sys.argv[1:2] == [ISOLATED]:
        sys.exit(run(Path(tempfile.mkdtemp(prefix="wattherd-fuzz-")), sys.argv[2:]))
    sys.exit(subprocess.call([need("unshare"), "--net", sys.executable, "-m", __spec__.name, ISOLATED, *sys.argv[1:]]))
