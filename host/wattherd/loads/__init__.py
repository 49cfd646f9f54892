"""Meter exports, read as they come."""

from wattherd.loads.context import LoadOptions
from wattherd.loads.read import Recording, parse_load, read_load

__all__ = ["LoadOptions", "Recording", "parse_load", "read_load"]
