"""The learners that `--learner` names for a robot file. Each fills one slot of its bundle."""
