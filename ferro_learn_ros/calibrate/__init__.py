"""Estimates physical parameters over a rolling window, while the machine runs."""
