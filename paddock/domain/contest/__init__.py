"""The rules of the patch contest."""
