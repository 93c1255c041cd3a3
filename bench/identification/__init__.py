"""System identification of other machines."""
