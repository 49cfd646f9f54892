"""Why a node cannot do what it was asked."""

IS_HOST = "is the machine that the host runs on; give it always_on = true in [[nodes]]"


class NodeError(Exception):
    """The node cannot do what it was asked. The message follows the node's name: "has no account named ada"."""


class InUseError(NodeError):
    """The node must not be stopped now, because someone is using it."""
