"""The built-in scheduler's decisions, with no clock, socket or disk."""
