"""`tune`: from logs to a twin, and from the twin to a robot file."""
