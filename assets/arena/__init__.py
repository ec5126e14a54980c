"""The arena's assets, one module for each step."""
