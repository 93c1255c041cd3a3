"""The learners that `--learner` names for a system file: one module each.

Each has `train(machine, runs, job) -> Outcome`.
"""
