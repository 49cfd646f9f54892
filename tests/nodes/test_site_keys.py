import re

import pytest

from tests.helpers import ROOT
from tests.nodes.sites import NODES, site_of
from wattherd.site import SiteError
from wattherd.site.nodes import NodeGroup


@pytest.mark.parametrize("typed", ["00:1B:21:3A:4C:5D", "00-1b-21-3a-4c-5d", "001b.213a.4c5d", " 001B213A4C5D "])
def test_a_mac_is_read_however_it_is_typed(typed):
    site = site_of(NODES + f'mac = ["{typed}", "02:00:00:00:00:01"]')
    assert site.nodes["pc1"].mac == "00:1b:21:3a:4c:5d"


def test_outlets_may_be_numbers():
    assert site_of(NODES + 'outlet = [3, "plug-b.lab"]').nodes["pc1"].outlet == "3"


def test_a_shell_variable_is_no_placeholder():
    command = "curl -w %{http_code} -u ${login} http://{address}/on"
    assert site_of(NODES + f'on_command = "{command}"').groups[0].on_command == command


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('mac = ["00:1b:21:3a:4c", "02:00:00:00:00:01"]', "not a MAC address"),
        ('mac = ["02:00:00:00:00:01", "02-00-00-00-00-01"]', "same address twice"),
        ('mac = "02:00:00:00:00:01"', "lists 1 for 2 nodes"),
        ('address = ["root@pc1", "pc2"]', "give the account in ssh_user"),
        ('address = ["pc1:2222", "pc2"]', "the port in ssh_port"),
        ('address = ["-oProxyCommand=x", "pc2"]', "not a host name"),
        ('outlet = ["1; date", "2"]', "goes into a command"),
        ('wake_broadcast = "192.168.1.0/24"', "must be an IPv4 address"),
        ('on_command = "plug {adress}"', 'did you mean "address"'),
        ('on_command = "plug {outlet}"', "no outlet is given"),
        ('on_command = "plug \'on"', "never closed"),
        ('stop_command = " "', "must be a command"),
        ('off_command = "plug off"', "leaves no way to switch the node on again"),
        ('on_command = "a"\noff_command = "b"\nsuspend = true', "cuts the power"),
        ('agent_folder = "my agent"', "must be a full path"),
        ("resources = { gpu = -1 }", "at least 0"),
    ],
)
def test_a_fault_is_named_with_its_cure(line, fault):
    with pytest.raises(SiteError, match=re.escape(fault)):
        site_of(NODES + line)


def test_every_key_is_in_the_manual():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [
        key for name, field in NodeGroup.model_fields.items() if f"`{(key := field.alias or name)}`" not in manual
    ] == []
