"""Unranked runs of the judge, in a home that is thrown away."""
