"""Installed at the top level as `services`, the former name of `paddock.services`."""

from paddock import _aliases

_aliases.serve(__name__, first=True)
_aliases.replace_module(__name__)
