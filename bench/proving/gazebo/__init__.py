"""Gazebo, in lockstep, on models that others made."""
