"""From a reference message to something that the controllers can follow."""
