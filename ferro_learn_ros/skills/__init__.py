"""Motions that are taught once, and replayed to new goals."""

from ferro_learn_ros.skills.dmp import Dmp

__all__ = ["Dmp"]
