"""The regression set: what the product decides and fits, recorded and compared."""
