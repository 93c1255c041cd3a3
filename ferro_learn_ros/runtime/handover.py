"""The loop's part in a hot swap. It builds nothing, and no tick gets more than one small job.

    open a library a tick ─> fade the residual out ─> exchange the kernels ─> fade the new one in

A zero residual leaves the physics alone, which every version shares. So at the exchange both
versions give the same command, and the plan, the filter and the safety filter carry on untouched.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferro_learn_ros.core.messages import Array, Offer
from ferro_learn_ros.model.kernel import Kernel
from ferro_learn_ros.runtime.applied_parameters import AppliedParameters

FADE = 1.0
"""s for each fade: ten of the disturbance observer's time constants, so that it keeps up."""


class Handover:
    """Knows which version runs, and takes an `Offer` over the next ticks."""

    def __init__(self, version: str, applied: AppliedParameters, kernels: Sequence[Kernel]) -> None:
        """`applied` and these `kernels` hold all that depends on the version."""
        self.version = version
        self._applied, self._kernels = applied, [*applied.kernels, *kernels]
        self._incoming: Offer | None = None
        self._spare: list[Kernel] = []
        """The new version's kernels before the exchange, and the old one's after it."""

    @property
    def busy(self) -> bool:
        """Whether `advance` has work to do."""
        return bool(self._incoming or self._spare) or self._applied.residual_gain < 1

    def offer(self, *, reads_spectra: bool) -> Offer:
        """Compile this loop's version for another loop. Without a compiler it is an OSError."""
        libraries = [library for kernel in self._kernels if (library := kernel.compile())]
        if len(libraries) < len(self._kernels):
            raise OSError("it could not be compiled")
        values, inner, last_layer = (each.tolist() for each in self._applied.fitted)
        return Offer(self.version, values, inner, last_layer, libraries, reads_spectra)

    def begin(self, offer: Offer) -> None:
        """Start on an offer, unless one is under way. One that is unusable is a ValueError."""
        if self.busy or offer.version == self.version:
            return
        values, inner, last_layer = _numbers(offer)
        if (len(values), len(offer.libraries)) != (len(self._applied.values), len(self._kernels)):
            raise ValueError("the offer is for another robot file")
        libraries = tuple(offer.libraries)
        self._incoming = replace(
            offer, values=values, inner=inner, last_layer=last_layer, libraries=libraries
        )

    def advance(self, dt: float) -> Offer | None:
        """Do this tick's job, and return the offer on the tick from which it runs.

        A library that does not open, or does not fit, is a ValueError, and nothing has changed.
        """
        applied, offer = self._applied, self._incoming
        if offer is None:
            del self._spare[-1:]  # Freeing one takes about as long as opening it.
            applied.residual_gain = min(applied.residual_gain + dt / FADE, 1.0)
            applied.blend_rate = (
                dt / (dt + (1 - applied.residual_gain) * FADE) if applied.residual_gain < 1 else 1.0
            )
        elif len(self._spare) < len(self._kernels):
            self._open_next(offer)
        elif applied.residual_gain > 0:
            applied.residual_gain = max(applied.residual_gain - dt / FADE, 0.0)
        else:
            for kernel, new in zip(self._kernels, self._spare, strict=True):
                kernel.exchange(new)
            applied.take(*_numbers(offer))
            self.version, self._incoming, applied.blend_rate = offer.version, None, 0.0
            return offer
        return None

    def _open_next(self, offer: Offer) -> None:
        index = len(self._spare)
        _, inner, last_layer = self._applied.fitted
        growth = len(offer.inner) + len(offer.last_layer) - len(inner) - len(last_layer)
        try:
            new = Kernel.load(offer.libraries[index])
            # The kernels of `applied` take the weights, so they prove the offer's count of those.
            allowed = {growth} if index < len(self._applied.kernels) else {0, growth}
            if _growth(new, self._kernels[index]) not in allowed:
                raise ValueError("it does not fit")
        except (RuntimeError, ValueError, TypeError) as error:
            self._incoming = None
            raise ValueError(f"the library {offer.libraries[index]!r} is unusable") from error
        self._spare.append(new)


def _growth(new: Kernel, old: Kernel) -> int | None:
    """Return how many more numbers it takes; None if it is another kind of function."""
    (takes, gives), (took, gave) = new.sizes, old.sizes
    if (new.function.name(), len(takes), gives) != (old.function.name(), len(took), gave):
        return None
    return sum(takes) - sum(took)


def _numbers(offer: Offer) -> tuple[Array, Array, Array]:
    arrays = [np.array(each, dtype=float) for each in (offer.values, offer.inner, offer.last_layer)]
    if not all(each.ndim == 1 and np.isfinite(each).all() for each in arrays):
        raise ValueError("the offer's numbers are not finite")
    return arrays[0], arrays[1], arrays[2]
