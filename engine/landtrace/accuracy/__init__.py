"""How right a map is: pixel and object scores, and the report."""
