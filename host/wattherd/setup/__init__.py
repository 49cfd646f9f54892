"""Setting a site up and taking it down: the first site file, and adding, removing and handing back nodes."""
