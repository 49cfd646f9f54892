"""A node's BMC as its switch."""

from typing import Literal

from wattherd.errors import UserError
from wattherd.meters import NoReading
from wattherd.meters.redfish import Bmc
from wattherd.site import Node, Site


def switch_by_bmc(node: Node, site: Site, to: Literal["On", "Off"]) -> None:
    """Switch the node on, or have it shut down. Raise OSError, with words that follow the node's name."""
    try:
        _open(node, site).switch(to)
    except (NoReading, UserError) as error:
        raise _failure(error) from None


def bmc_power_state(node: Node, site: Site) -> str:
    """Return what the BMC says of the node's power. Raise OSError, with words that follow the node's name."""
    try:
        return _open(node, site).power_state()
    except (NoReading, UserError) as error:
        raise _failure(error) from None


def _open(node: Node, site: Site) -> Bmc:
    url, access = node.group.bmc_of(node.name)
    return Bmc(url, access.credentials(site.path, f"the BMC of {node.name}"))


def _failure(error: Exception) -> OSError:
    return OSError(
        f"has a BMC that cannot be used: {error} (in [[nodes]], url is bmc, and the other keys begin with bmc_)"
    )
