"""A step as a Python module that defines an acados model."""

from ferro_learn_ros.export import python
from ferro_learn_ros.export.request import Export, Request

SUFFIX = ".py"


def export(request: Request) -> Export:
    return request.of_step(lambda step: python.render(step, "acados"))
