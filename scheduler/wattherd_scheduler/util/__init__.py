"""Plumbing that needs only the standard library, so that the agent can use it too."""
