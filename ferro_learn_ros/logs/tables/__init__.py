"""Columns of numbers over time, from CSV, HDF5 or a bag's fields."""
