"""How right a map is: pixel and object scores, the report, and comparison with a register."""
