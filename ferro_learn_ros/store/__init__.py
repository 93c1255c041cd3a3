"""Fitted models on disk."""

from ferro_learn_ros.store.bundle import Bundle
from ferro_learn_ros.store.folder import load_aids, load_base, load_model, save_model

__all__ = ["Bundle", "load_aids", "load_base", "load_model", "save_model"]
