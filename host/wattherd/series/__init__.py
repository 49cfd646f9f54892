"""Values over time, and the wall clock that they are read on."""
