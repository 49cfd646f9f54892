"""The Slurm engine. Slurm keeps the queue, and wattherd says which nodes are on and how hard they run."""
