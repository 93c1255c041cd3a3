"""The nodes, hot swap, wear and fleets."""
