"""The learners that `--learner` names. Each is one module that defines `LEARNER`."""
