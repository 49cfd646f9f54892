"""What the host needs from an engine, and jobs as their owners see them."""
