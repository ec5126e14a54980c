"""Backups, freeing space, and checking a machine."""
