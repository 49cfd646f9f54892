"""Why a node cannot do what it was asked."""

IS_HOST = "is the machine that the host runs on; give it always_on = true in [[nodes]]"


class NodeError(Exception):
    """The node cannot do what it was asked. The message follows the node's name: "has no account named ada"."""


class InUseError(NodeError):
    """The node must not be stopped now, because someone is using it."""


class NotRootError(NodeError):
    """The program does not run as root, so it has only its own `account` for jobs, which could then read its keys."""

    def __init__(self, account: str) -> None:
        super().__init__(
            f"has an agent that runs as {account}, and so cannot keep jobs from its key; in [[nodes]], write "
            f'ssh_user = "root", or accept that with accounts = {{ "*" = "{account}" }}'
        )
        self.account = account
