"""The live host: its two processes, the control loop, and reloading the site file."""
