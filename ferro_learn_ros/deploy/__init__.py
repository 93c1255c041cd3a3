"""A model in service: wear, retraining, shadow evaluation and hot swap."""
