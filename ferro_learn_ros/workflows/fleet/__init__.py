"""Fits and retrains many robots at once, and reports on them."""
