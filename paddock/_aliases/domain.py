"""Installed at the top level as `domain`, the former name of `paddock.domain`."""

from paddock import _aliases

_aliases.serve(__name__, first=True)
_aliases.replace_module(__name__)
