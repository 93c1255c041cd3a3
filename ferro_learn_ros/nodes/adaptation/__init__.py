"""How `control` and `adapt` exchange samples, calibrations and model versions."""
