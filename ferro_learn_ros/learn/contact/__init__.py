"""Fits machines through their impacts, which no log needs to mark."""
