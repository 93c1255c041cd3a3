"""State estimation, calibration, slip detection and learned residuals."""
