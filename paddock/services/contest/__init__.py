"""The patch contest."""
