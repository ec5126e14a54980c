"""The contest's assets, one module for each step."""
