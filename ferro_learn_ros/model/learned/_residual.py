"""A learned function that adds to some states' rates. Where they have no equation, it is all."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import casadi as ca
from pydantic import Field

from ferro_learn_ros.core.errors import InputError, suggest
from ferro_learn_ros.core.system_file import MAX_NAMES, Section
from ferro_learn_ros.model.expression import evaluate
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.model.machine import Machine, namespace


class BodyFrame(Section):
    """A planar body whose dynamics are the same wherever it is, and whichever way it faces."""

    heading: str
    position: tuple[str, str] | None = None
    vectors: tuple[tuple[str, str], ...] = ()
    """Pairs of states or inputs that the log gives in the world's frame."""


class Wiring(Section):
    """The function's inputs, and the states that its outputs add to."""

    learned: tuple[str, ...] = ()
    """The states whose rates it adds to."""
    features: tuple[str, ...] = Field((), max_length=MAX_NAMES)
    """Expressions."""
    body_frame: BodyFrame | None = None
    mirror: dict[str, str] = Field({})
    """What each state or input becomes in the machine's mirror image, if not itself."""

    def completed(self, machine: Machine) -> Wiring:
        """Return these four keys alone, with defaults for the ones that were left out."""
        file, frame = machine.file, self.body_frame
        names = [*file.states, *file.inputs]
        _check("learned", self.learned, file.states)
        _check("mirror", list(self.mirror), names)
        if frame:
            _check("body_frame", [frame.heading, *sum(frame.vectors, frame.position or ())], names)
        return Wiring(
            learned=tuple(dict.fromkeys(self.learned)) or _inexact_states(machine),
            features=self.features or _features(machine, frame),
            body_frame=frame,
            mirror=self.mirror,
        )

    def with_features(self, more: Sequence[str]) -> Wiring:
        """Return it with further features."""
        return self.model_copy(update={"features": (*self.features, *more)})

    def seen(self, machine: Machine) -> ca.Function:
        """Return (state, input, parameters) -> the features, and the outputs' rotation to rates."""
        x, u, p = machine.symbols()
        names = namespace(machine.file, x, u, p)
        features = [evaluate(text, names, "learning.features") for text in self.features]
        turn = ca.SX.eye(len(self.learned))
        if frame := self.body_frame:
            cos, sin = ca.cos(names[frame.heading]), ca.sin(names[frame.heading])
            for pair in (*frame.vectors, frame.position):
                if pair and set(pair) <= set(self.learned):
                    places = list(map(self.learned.index, pair))
                    turn[places, places] = ca.blockcat([[cos, -sin], [sin, cos]])
        return ca.Function("seen", [x, u, p], [ca.densify(ca.vertcat(*features)), turn])

    def rates(
        self, machine: Machine, function: Callable[[ca.SX], ca.SX], x: ca.SX, u: ca.SX, p: ca.SX
    ) -> ca.SX:
        """Return the equations' rates plus the function's."""
        file, seen = machine.file, self.seen(machine)
        place = ca.SX.eye(x.numel())[:, list(map(file.states.index, self.learned))]

        def added(state: ca.SX, inputs: ca.SX) -> ca.SX:
            features, turn = seen(state, inputs, p)
            return place @ turn @ function(features)

        total = added(x, u)
        if self.mirror:
            image = self._image(machine, x, u, p)
            state, inputs = image[: x.numel(), 0], image[x.numel() :, 0]
            total = (total + ca.jacobian(state, x) @ added(state, inputs)) / 2
        return machine.system.dynamics(x, u, p, 0) + total

    def _image(self, machine: Machine, x: ca.SX, u: ca.SX, p: ca.SX) -> ca.SX:
        file, both = machine.file, ca.vertcat(x, u)
        names = namespace(file, x, u, p)
        texts = [self.mirror.get(name, name) for name in (*file.states, *file.inputs)]
        image = ca.vertcat(*(evaluate(text, names, "learning.mirror") for text in texts))
        slope, eye = ca.jacobian(image, both), ca.DM.eye(len(texts))
        if not slope.is_constant() or not ca.evalf(ca.norm_inf(slope @ slope - eye)) < 1e-9:
            raise InputError(
                "learning.mirror: mirroring twice must change nothing. Write changes of sign and "
                "swaps, as in {y: -y, left: right, right: left}."
            )
        return image


def attach(machine: Machine, part: Part) -> Machine:
    """Add the part's graph to the machine's rates."""
    wiring = Wiring.model_validate(part.settings).completed(machine)
    function = stored_function(part, len(wiring.features), len(wiring.learned))
    x, u, p = machine.symbols()
    rates = wiring.rates(machine, function, x, u, p)
    return machine.with_rates(ca.Function("rates", [x, u, p], [rates], {"cse": True}))


def stored_function(part: Part, features: int, outputs: int) -> ca.Function:
    """Return a part's one graph, which must have these sizes."""
    from ferro_learn_ros.model.onnx_reader import read_graph

    if "function" not in part.graphs:
        raise ValueError("the learned function is missing")
    function = read_graph(part.graphs["function"])
    if (function.numel_in(0), function.numel_out(0)) != (features, outputs):
        raise ValueError(f"the learned function must have {features} inputs and {outputs} outputs")
    return function


def on_circle(machine: Machine, names: Sequence[str]) -> tuple[str, ...]:
    """Return the names, with an angle's sine and cosine in its place."""
    angles = machine.file.angles
    each = [(f"sin({name})", f"cos({name})") if name in angles else (name,) for name in names]
    return sum(each, ())


def fitted_states(machine: Machine) -> list[int]:
    """Return the states whose equations have parameters."""
    x, u, p = machine.symbols()
    rates = machine.system.dynamics(x, u, p, 0)
    return [i for i in range(x.numel()) if p.numel() and ca.depends_on(rates[i], p)]


def _inexact_states(machine: Machine) -> tuple[str, ...]:
    """Return the states to learn. Beside a missing equation, one without parameters is exact."""
    states = machine.file.states
    if machine.unknown:
        return tuple(states[i] for i in sorted({*machine.unknown, *fitted_states(machine)}))
    return tuple(states[i] for i in machine.driven) or states


def _features(machine: Machine, frame: BodyFrame | None) -> tuple[str, ...]:
    names = [*machine.file.states, *machine.file.inputs]
    if frame is None:
        return on_circle(machine, names)
    cos, sin = f"cos({frame.heading})", f"sin({frame.heading})"
    turned = [(f"{cos}*{a} + {sin}*{b}", f"{cos}*{b} - {sin}*{a}") for a, b in frame.vectors]
    hidden = {frame.heading, *sum(frame.vectors, frame.position or ())}
    return sum(turned, on_circle(machine, [name for name in names if name not in hidden]))


def _check(key: str, names: Sequence[str], valid: Sequence[str]) -> None:
    for name in names:
        if name not in valid:
            hint = suggest(name[:80], valid)
            raise InputError(f"learning.{key}: {name[:80]!r} is not known here. {hint}")
