"""Terrain classification and novelty detection, from vibration."""
