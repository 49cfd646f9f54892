import pytest
from aiosmtpd.controller import Controller

from tests.helpers import free_port
from tests.host.rig import SITE
from tests.shims.lab import host_with_shims

ALERTS = '[alerts]\nemail_to = "site@example.org"\nsmtp_host = "127.0.0.1"\nsmtp_port = {}\nsmtp_security = "none"\n'


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(envelope)
        return "250 OK"


@pytest.fixture(scope="package")
def rig(tmp_path_factory):
    mailbox = Mailbox()
    server = Controller(mailbox, "127.0.0.1", free_port(), server_hostname="localhost")
    server.start()
    site = SITE.replace("cores = 1", "cores = 4\nmemory_gb = 1") + "always_on = true\n" + ALERTS.format(server.port)
    try:
        with host_with_shims(tmp_path_factory.mktemp("shims"), site) as made:
            made.mailbox = mailbox
            made.until(lambda status: all(node["state"] == "running" for node in status["nodes"]))
            yield made
    finally:
        server.stop()
