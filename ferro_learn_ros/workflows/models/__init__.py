"""Jobs on the model store: list, compare and promote."""
