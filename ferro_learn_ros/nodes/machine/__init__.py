"""The topics of any machine in a system file."""
