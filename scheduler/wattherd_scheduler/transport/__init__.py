"""How the host reaches an agent, and the files that it keeps for jobs."""
