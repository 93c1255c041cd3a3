"""Chooses the samples that a learner holds out for validation."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Mask


def held_out(count: int, block: int, every: int = 4) -> Mask:
    """Mark one block in `every`, so that both parts cover all of the log.

    Neighbouring samples are alike, so single ones would test nothing that training has not seen.
    """
    held: Mask = np.arange(count) // block % every == 1
    return held
