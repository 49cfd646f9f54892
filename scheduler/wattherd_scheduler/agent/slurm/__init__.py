"""What runs on a node beside Slurm: the runner of a job, and the throttle of Slurm's jobs."""
