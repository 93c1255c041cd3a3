"""Fits the templates that are written as inverse dynamics: arms, vessels and legged bodies."""
