"""Plumbing that every part of the host uses."""
