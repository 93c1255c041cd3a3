"""Public logs of real robots."""
