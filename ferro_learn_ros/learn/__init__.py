"""Offline fitting. Only the learners need JAX."""
