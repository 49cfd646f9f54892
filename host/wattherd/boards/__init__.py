"""The host's side of the boards: their keys, tables and reports, and the technician's tools."""
