"""Reading a patch and judging its text. Patched code is parsed, never imported."""
