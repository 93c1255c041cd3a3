"""From readings to the state, the regime and the parameters."""
