"""Checks of single sensors, which keep bad readings from the filter."""
