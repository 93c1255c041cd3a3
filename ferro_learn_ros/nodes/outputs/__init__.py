"""What the nodes publish, other than commands."""
