"""The state, the regime and the health of the sensors, from their readings."""
