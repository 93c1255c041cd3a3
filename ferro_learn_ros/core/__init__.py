"""What every layer shares: messages, settings and errors."""
