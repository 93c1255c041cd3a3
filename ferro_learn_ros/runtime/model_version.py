"""Which version in the store a robot starts on, and whether it may run one at all."""

from __future__ import annotations

import logging
from collections.abc import Callable

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.runtime.controllers import check_policy
from ferro_learn_ros.store.promotion_and_rollback import History
from ferro_learn_ros.store.robot import own_bundle
from ferro_learn_ros.store.versions import Store

_log = logging.getLogger(__name__)


def starting_version(settings: Settings, warn: Callable[[str], object] = _log.warning) -> str:
    """Return the promoted version, or the newest before it that is valid. It writes nothing.

    An empty version, here and everywhere, is the robot file's own model.
    """
    history = history_of(settings)
    for version in reversed(history.standing() if history else []):
        try:
            check_version(settings, version)
        except InputError as error:
            warn(f"Not starting on version {version}. {error}")
            continue
        return version
    return ""


def history_of(settings: Settings) -> History | None:
    """Return this robot's, if it has a store."""
    store = settings.store
    return Store(store.folder).history(store.name) if store.folder else None


def check_version(settings: Settings, version: str) -> None:
    """Raise InputError if a version is missing, damaged, another machine's or unfit to drive."""
    if not version:
        return
    store = Store(settings.store.folder)
    bundle = own_bundle(store.load(version), settings.robot, store.path(version))
    check_policy(bundle.auxiliary.policy, settings)
