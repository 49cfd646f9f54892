"""Keeps anonymous senders from filling the disk, as waitress stores a whole body before the application sees it.

This subclasses waitress's internals, which is why pyproject.toml bounds its version.
"""

from collections.abc import Callable, Mapping

from waitress.buffers import OverflowableBuffer
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser

from wattherd.web.app import MAX_REQUEST_BYTES


class _CountingBuffer(OverflowableBuffer):
    """A buffer that only counts past the limit. The application then refuses the request with a proper error."""

    _length = 0

    def __len__(self) -> int:
        return self._length

    def append(self, s: bytes) -> None:
        self._length += len(s)
        if self._length <= MAX_REQUEST_BYTES:
            super().append(s)


def limited_channel_class(may_upload: Callable[[Mapping[str, str]], bool]) -> type[HTTPChannel]:
    """Return a class of connections that store a large body only if `may_upload` accepts the request's headers."""

    class Parser(HTTPRequestParser):
        def parse_header(self, header_plus: bytes) -> None:
            super().parse_header(header_plus)
            is_large = self.chunked or self.content_length > MAX_REQUEST_BYTES
            if self.body_rcv is not None and is_large and not may_upload(self.headers):
                self.body_rcv.buf = _CountingBuffer(self.adj.inbuf_overflow)

    class LimitedChannel(HTTPChannel):
        parser_class = Parser

    return LimitedChannel
