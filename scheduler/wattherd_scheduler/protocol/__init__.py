"""The messages between host, agent and worker, and how they travel."""
