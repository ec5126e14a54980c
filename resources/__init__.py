"""Dagster resources: configurable and thin, over the library."""

from paddock import _aliases

# The library's adapters once lay here, so no module of this package may take one of their names.
_aliases.serve(__name__, first=True)
