"""The warehouse's tables, as assets."""
