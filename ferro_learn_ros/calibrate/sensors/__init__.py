"""Fits the sensor model to whole logs, from the raw readings and without the filter."""
