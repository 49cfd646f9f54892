"""What the server, the drivers and the web page share: interfaces, overrides and the snapshot of the present."""
