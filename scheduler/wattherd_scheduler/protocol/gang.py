"""The messages by which the agents of a gang find each other through the host. Their rules are those of all."""

from __future__ import annotations

from dataclasses import dataclass

from wattherd_scheduler.protocol.messages import AttemptMessage, clean_amount, clean_text


@dataclass
class Listening(AttemptMessage, kind="listening"):
    """Tells the host on which port a member awaits its gang's first node, and which secret that must know."""

    port: int
    secret: str

    def sanitize(self) -> None:
        super().sanitize()
        self.port, self.secret = int(clean_amount(self.port, 65535)), clean_text(self.secret)


@dataclass
class Introduce(AttemptMessage, kind="introduce"):
    """Passes a member's `Listening` on to the first node. It may be repeated."""

    node: str
    port: int
    secret: str
