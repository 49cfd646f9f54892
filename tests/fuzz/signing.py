"""Datagrams with any body under a right signature, as a faulty board or host would send them."""

from wattherd_firmware import protocol


def with_body(datagram, key, body):
    """The datagram, whose body is `{}`, with these bytes in its place."""
    data = datagram[: datagram.rindex(b"{}", 0, -32)] + body
    return data + protocol.hmac(key, data)
