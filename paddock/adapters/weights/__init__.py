"""Submitted models: fetched, checked, stored by content, and quantised."""
