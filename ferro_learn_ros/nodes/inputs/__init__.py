"""What `control` subscribes to, as the loop's own messages."""
