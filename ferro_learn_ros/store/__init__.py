"""Fitted models on disk."""

from ferro_learn_ros.store.bundle import Bundle
from ferro_learn_ros.store.folder import load_aids, load_base, load_model, save_model
from ferro_learn_ros.store.versions import Store

__all__ = ["Bundle", "Store", "load_aids", "load_base", "load_model", "save_model"]
