"""Whole jobs, as the command line offers them: replay, the demo, and their report."""
