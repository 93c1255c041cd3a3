"""Fitted models on disk, and the store of their versions."""

from ferro_learn_ros.store.folder import load_model

__all__ = ["load_model"]
