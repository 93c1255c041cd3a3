"""A deep Lagrangian network (Lutter, Ritter and Peters, 2019), from positions and inputs alone."""

from ferro_learn_ros.learn.learners._mechanism import MechanismLearner

LEARNER = MechanismLearner
