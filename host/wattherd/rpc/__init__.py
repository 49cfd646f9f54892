"""The link between the control process and the web process."""
