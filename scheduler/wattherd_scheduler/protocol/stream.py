"""The byte stream that host and agent talk over."""

from typing import Protocol


class Stream(Protocol):
    """A socket or a paramiko channel, blocking. One thread reads while another writes."""

    def recv(self, most: int, /) -> bytes: ...

    def sendall(self, data: bytes, /) -> None: ...

    def shutdown(self, how: int, /) -> None:
        """Called with 2, before `close`. Between them they must end a `recv` or `sendall` in another thread."""

    def close(self) -> None: ...
