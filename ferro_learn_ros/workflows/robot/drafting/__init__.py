"""The sources from which `init` drafts a robot file."""
