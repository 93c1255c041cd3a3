"""Multiple shooting, with a node at every sample. `multistart.search` is the entry."""
