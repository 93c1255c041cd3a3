"""A Hamiltonian network, which needs no canonical momenta: it learns the mass matrix too."""

from ferro_learn_ros.learn.learners._mechanism import MechanismLearner
from ferro_learn_ros.model.learned.hamiltonian import Hamiltonian


class HamiltonianLearner(MechanismLearner):
    """Störmer-Verlet is of second order. At this step its energy ripples by 0.1%, without drift."""

    kind, step_angle = Hamiltonian, 0.06


LEARNER = HamiltonianLearner
