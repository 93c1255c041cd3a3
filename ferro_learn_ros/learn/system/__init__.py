"""Learning for a machine that a system file describes: its data, and how a model is validated."""
