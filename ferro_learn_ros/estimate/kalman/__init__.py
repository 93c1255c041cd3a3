"""The filter: its state, its models of the sensors, and their priors."""
