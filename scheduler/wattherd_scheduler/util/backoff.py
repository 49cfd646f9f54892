"""Exponential back-off."""

_MAX_EXPONENT = 200
"""A larger exponent could overflow a float, and every real delay has reached its ceiling long before."""


def backoff_delay(retries: int, first: float, longest: float, factor: float = 2.0) -> float:
    """Return the delay after `retries` earlier retries: `first` after none, growing by `factor` up to `longest`."""
    return min(first * factor ** min(max(retries, 0), _MAX_EXPONENT), longest)
