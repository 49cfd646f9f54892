"""The built-in engine's queue on disk."""
