"""The built-in engine, which needs only Python on its nodes."""
