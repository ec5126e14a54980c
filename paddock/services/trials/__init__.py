"""Unranked runs of the judge, each in a home of its own."""
