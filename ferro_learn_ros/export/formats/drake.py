"""A step as a Python module that defines a Drake system."""

from ferro_learn_ros.export import python
from ferro_learn_ros.export.request import Export, Request

SUFFIX = ".py"


def export(request: Request) -> Export:
    return request.of_step(lambda step: python.render(step, "drake"))
