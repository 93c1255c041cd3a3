"""Every state at every sample of a log, for a model whose own fit does not estimate them."""

from __future__ import annotations

import numpy as np

from ferro_learn_ros.core.messages import Array
from ferro_learn_ros.learn.system.rollout_error import sample_interval
from ferro_learn_ros.learn.system.tracks import TooLittleDataError, hidden_states, tracks_of
from ferro_learn_ros.logs.runs import Run
from ferro_learn_ros.model.free_run import WARMUP, FittedMachine


def smoothed_states(model: FittedMachine, run: Run) -> Array:
    """Return the splines that a learner trains on, which are NaN in a gap of the log.

    Only the model can show hidden states. It is then fitted to one short window after another.
    """
    states = np.full((len(run.time), len(model.machine.file.states)), np.nan)
    if hidden_states(model.machine, model.values, [run]):
        whole, length = model.window(run.time, run.inputs, run.measured), min(WARMUP, len(states))
        firsts = [*range(0, len(states) - length, length), len(states) - length]
        windows = [whole[first : first + length] for first in firsts]
        for first, start, window in zip(firsts, model.starts(windows), windows, strict=True):
            states[first : first + length] = model.simulate(start, window)
        return states
    try:
        tracks = tracks_of(model.machine, model.values, [run], sample_interval([run])).tracks
    except TooLittleDataError:
        return states
    for track in tracks:
        rows = (run.time >= track.time[0]) & (run.time <= track.time[-1])
        states[rows] = np.transpose(
            [np.interp(run.time[rows], track.time, x) for x in track.states.T]
        )
    return states
