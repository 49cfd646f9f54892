"""The commands' work on a Slurm cluster: writing a site file from it, and handing its nodes back."""
