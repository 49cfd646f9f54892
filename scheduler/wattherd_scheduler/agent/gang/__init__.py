"""A task on several nodes: its first node runs the command, and the members start its ranks."""
