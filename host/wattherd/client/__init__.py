"""How commands and scripts talk to a running host."""
