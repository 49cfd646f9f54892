"""Cloud instances as more nodes. `service` runs the pools, `planner` and `lifecycle` decide, and `ec2` acts."""
