"""Two engines side by side: the answer, its record and its report."""
