"""Tracking, safety, skills and the speed of the MPC."""
