"""Fitted models on disk."""

from ferro_learn_ros.store.bundle import Bundle
from ferro_learn_ros.store.folder import load_model, load_vehicle, save_model

__all__ = ["Bundle", "load_model", "load_vehicle", "save_model"]
