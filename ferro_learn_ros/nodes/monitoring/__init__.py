"""What the `monitor` node serves and records."""
