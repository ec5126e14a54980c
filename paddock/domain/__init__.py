"""The rules, as pure functions and frozen models: no I/O, no clock."""
