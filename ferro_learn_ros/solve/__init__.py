"""The numerical core: least squares, robust losses, change detection and model comparison."""
