"""Trains the class models in randomised simulation: `python -m ferro_learn_ros.learn.classes`."""
