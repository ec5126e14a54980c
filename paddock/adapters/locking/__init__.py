"""Locks between processes, and what they guard."""
