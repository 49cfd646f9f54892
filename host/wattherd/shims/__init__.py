"""Look-alikes of Slurm's commands. Each is a module that is imported alone, so that it starts at once."""
