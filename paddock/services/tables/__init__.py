"""The warehouse's tables and views, and appending to those that only grow."""
