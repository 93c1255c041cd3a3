"""The values from which a calibration or a fit starts."""
