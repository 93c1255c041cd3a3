"""Multiple shooting, with a node at every sample. `search` fits, and `diagnosis` finishes."""
