"""The action servers of `control`."""
