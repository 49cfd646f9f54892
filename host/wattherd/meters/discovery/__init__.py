"""Finds out which known device is at one address or serial port, for `wattherd meter add`."""
