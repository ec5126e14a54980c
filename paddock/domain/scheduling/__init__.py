"""Which work comes next, and on which device."""
