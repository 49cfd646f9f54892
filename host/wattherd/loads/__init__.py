"""Reading meter exports as utilities and loggers write them. Start at `read.py`."""

from wattherd.loads.context import LoadOptions
from wattherd.loads.read import Recording, parse_load, read_load

__all__ = ["LoadOptions", "Recording", "parse_load", "read_load"]
