"""Everything with I/O, as plain Python."""
