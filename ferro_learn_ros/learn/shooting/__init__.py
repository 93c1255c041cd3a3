"""Multiple shooting, with a node at every sample. `search.fit_by_shooting` is the entry."""
