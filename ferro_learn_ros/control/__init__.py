"""From a state and a reference to a command."""
