"""One time step of a mechanism, through whatever it hits or rests on.

1. Fly freely, by RK4. If no gap closes, that is the step.
2. Otherwise go only as far as the first impact. Contacts that last hold the motion with half of
   their impulse at each end of the interval, which is exact under constant forces.
3. Resolve the impact by Poisson's law: compress until nothing approaches, then give back the share
   e of each normal impulse. Friction acts in both phases. All that would hit in this step hit now.
4. Go on for the rest of the step as in 2, and put the positions back on the surfaces.

An impact cannot add energy. Compression dissipates; returning e times all of its impulses gives
back at most e² of that; and the second solve can only lower the energy from there. The argument
needs one e, so contacts that hit together share their mean, weighted by impulse.
"""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca

from ferro_learn_ros.model.contact.mechanism import ContactMechanism
from ferro_learn_ros.model.contact.solver import PIECE, impulse_solver
from ferro_learn_ros.model.integration import runge_kutta

SWEEPS = 512
"""The most that one solve takes. A box on a table needs about 20."""
_MOST_FRICTION = 1e3
"""More holds no better."""
_TINY = 1e-30


def contact_step(
    mechanism: ContactMechanism, sweeps: int = SWEEPS, *, differentiable: bool = False
) -> ca.Function:
    """Return (state, input, parameters, dt) -> (next state, the solves' last relative change).

    With `differentiable`, CasADi's forward and reverse derivatives of it are the implicit ones.
    """
    return _Step(mechanism, sweeps, differentiable).function()


class _Step:
    """Chains small scalar functions in a graph that skips those which a step does not need."""

    def __init__(self, mechanism: ContactMechanism, sweeps: int, differentiable: bool) -> None:
        self._pieces = pieces = _Pieces(mechanism)
        tangents = [len(each.slide) for each in mechanism.contacts]
        self._count = count = len(tangents)
        jacobian, response = (pieces.frame.sparsity_out(i) for i in (0, 1))
        self._impulses = impulse_solver(
            "impulses", jacobian, response, tangents, sweeps, differentiable=differentiable
        )
        normal, response = (pieces.depths.sparsity_out(i) for i in (0, 1))
        self._shifts = impulse_solver(
            "shifts", normal, response, [0] * count, sweeps, differentiable=differentiable
        )
        self._state, self._dt = ca.MX.sym("state", mechanism.state.numel()), ca.MX.sym("dt")
        self._sizes = mechanism.inputs.numel(), mechanism.parameters.numel()
        self._given = ca.MX.sym("given", pieces.given.numel())
        self._none = ca.MX(ca.DM.zeros(count))

    def function(self) -> ca.Function:
        state, dt, pieces = self._state, self._dt, self._pieces
        held, values = ca.MX.sym("input", self._sizes[0]), ca.MX.sym("parameters", self._sizes[1])
        given = ca.vertcat(held, values, state[: pieces.anchored])
        flown = pieces.fly(state, given, dt)
        touches, when, striking = pieces.detect(state, flown, given, dt)

        arguments = [
            state,
            self._given,
            dt,
            *(ca.MX.sym("a", e.shape) for e in (flown, when, striking)),
        ]
        cases = [
            ca.Function(name, arguments, list(case(*arguments[3:])))
            for name, case in (("free", self._free), ("held", self._held), ("hit", self._hit))
        ]
        choose = ca.Function.conditional("case", cases[:2], cases[2])
        end, change = choose(touches + ca.mmax(striking), state, given, dt, flown, when, striking)
        names = ["state", "input", "parameters", "dt"], ["next_state", "unsettled"]
        return ca.Function("contact_step", [state, held, values, dt], [end, change], *names)

    def _free(self, flown: ca.MX, *_: ca.MX) -> tuple[ca.MX, ca.MX]:
        return flown, ca.MX(0)

    def _held(self, flown: ca.MX, *_: ca.MX) -> tuple[ca.MX, ca.MX]:
        end, lift, holding = self._hold(self._state, flown, self._dt, self._none)
        end, settling = self._settle(end, lift)
        return end, ca.fmax(holding, settling)

    def _hit(self, _flown: ca.MX, when: ca.MX, striking: ca.MX) -> tuple[ca.MX, ca.MX]:
        fly, given, rest = self._pieces.fly, self._given, self._dt - when
        state, early, first = self._hold(self._state, fly(self._state, given, when), when, striking)
        state, second = self._impact(state, striking)
        state, late, third = self._hold(state, fly(state, given, rest), rest, self._none)
        state, fourth = self._settle(state, early + late)
        return state, ca.mmax(ca.vertcat(first, second, third, fourth))

    def _hold(self, state: ca.MX, flown: ca.MX, span: ca.MX, ignored: ca.MX) -> tuple[ca.MX, ...]:
        """Return the state after `span`, how far each contact lifted it, and the solve's change."""
        pieces, given = self._pieces, self._given
        _, early, *_ = pieces.frame(state, given)
        jacobian, late, speeds, gaps, friction, _ = pieces.frame(flown, given)
        offset = pieces.holding(speeds, gaps, ignored, self._dt)
        impulses, change = self._impulses(
            jacobian, (early + late) / 2, offset, friction, self._none
        )
        half = impulses / 2
        end = pieces.kick(pieces.fly(pieces.kick(state, early, half), given, span), late, half)
        return end, half[: self._count] * span, change

    def _impact(self, state: ca.MX, striking: ca.MX) -> tuple[ca.MX, ca.MX]:
        pieces = self._pieces
        jacobian, response, speeds, gaps, friction, restitution = pieces.frame(state, self._given)
        offset = pieces.striking(speeds, gaps, striking, self._dt)
        pressed, first = self._impulses(jacobian, response, offset, friction, self._none)
        offset, returned = pieces.rebound(jacobian, response, offset, pressed, restitution)
        released, second = self._impulses(jacobian, response, offset, friction, returned)
        return pieces.kick(state, response, pressed + released), ca.fmax(first, second)

    def _settle(self, state: ca.MX, lift: ca.MX) -> tuple[ca.MX, ca.MX]:
        """Undo any overlap, and as much of `lift` as would leave a contact hovering."""
        normal, response, gaps = self._pieces.depths(state, self._given)
        shifts, change = self._shifts(normal, response, gaps, self._none, -lift)
        return self._pieces.shift(state, self._given, response, shifts), change


class _Pieces:
    """The step's arithmetic. `given` stacks the input, the parameters and the anchor."""

    def __init__(self, mechanism: ContactMechanism) -> None:
        self._mechanism, x = mechanism, mechanism.state
        self.given = given = ca.vertcat(mechanism.inputs, mechanism.parameters, mechanism.anchor)
        self.anchored = mechanism.anchor.numel()
        self._count = count = len(mechanism.contacts)
        self._dt = ca.SX.sym("dt")
        jacobian, gaps = mechanism.jacobian, ca.densify(mechanism.gaps)
        response, speeds = mechanism.response(jacobian), mechanism.relative
        laws = [
            _within([each.friction for each in mechanism.contacts], _MOST_FRICTION),
            _within([each.restitution for each in mechanism.contacts], 1.0),
        ]
        self.frame = _piece("frame", [x, given], [jacobian, response, speeds, gaps, *laws])
        self.depths = _piece("depths", [x, given], [jacobian[:count, :], response[:, :count], gaps])
        self.fly = self._fly()
        self.detect = self._detect(ca.Function("gaps", [x, given], [gaps, speeds[:count]]))
        self.holding, self.striking = self._offsets(jacobian.size1())

        jacobian = ca.SX.sym("J", jacobian.sparsity())
        response = ca.SX.sym("W", response.sparsity())
        impulses, offset = (ca.SX.sym(name, jacobian.size1()) for name in ("impulses", "b"))
        kicked = ca.SX(x)
        kicked[list(mechanism.speeds)] += response @ impulses
        self.kick = _piece("kick", [x, response, impulses], [kicked])

        normal, each = impulses[:count], ca.SX.sym("e", count)
        shared = ca.dot(each, normal) / (ca.sum1(normal) + _TINY)
        after = [offset + jacobian @ (response @ impulses), shared * normal]
        self.rebound = _piece("rebound", [jacobian, response, offset, impulses, each], after)

        response = response[:, :count]
        shifted = mechanism.normalised(x + mechanism.kinematics @ (response @ normal))
        self.shift = _piece("shift", [x, given, response, normal], [shifted])

    def _fly(self) -> ca.Function:
        x, given, dt = self._mechanism.state, self.given, self._dt
        rates = ca.Function("rates", [x, given], [ca.densify(self._mechanism.rates)])
        end = self._mechanism.normalised(runge_kutta(lambda at, _: rates(at, given), x, dt))
        return _piece("fly", [x, given, dt], [end])

    def _detect(self, gaps: ca.Function) -> ca.Function:
        """Return whether any gap closes, when the first impact is, and which contacts strike."""
        x, dt = self._mechanism.state, self._dt
        flown = ca.SX.sym("flown", x.numel())
        (gap, rate), (last, _) = gaps(x, self.given), gaps(flown, self.given)
        pull = 2 * (last - gap - rate * dt) / dt**2  # The gap is a parabola in time.
        gap, overlap = ca.fmax(gap, 0), ca.fmin(gap, 0)
        squared = rate**2 - 2 * pull * gap  # Of the speed at which it closes.
        # What lands no faster than one step's fall has come to rest, or bounces would never end.
        striking = ca.logic_and(last < overlap, squared > (pull * dt) ** 2)
        times = 2 * gap / ca.fmax(ca.sqrt(ca.fmax(squared, _TINY)) - rate, _TINY)
        when = ca.mmin(ca.if_else(striking, times, dt))
        return _piece("look", [x, flown, self.given, dt], [ca.mmin(last) < 0, when, striking])

    def _offsets(self, rows: int) -> tuple[ca.Function, ca.Function]:
        """Return the solver's b for lasting contact, and for an impact.

        A contact that closes must stop. Any other may keep its speed and use up its gap too, so it
        takes part only if the others' impulses would drive it shut.
        """
        count, dt = self._count, self._dt
        speeds, gaps, marked = ca.SX.sym("w", rows), ca.SX.sym("g", count), ca.SX.sym("m", count)
        normal, arguments = speeds[:count], [speeds, gaps, marked, dt]
        spare = ca.fmax(normal, 2 * ca.fmax(gaps, 0) / dt)
        holding = ca.if_else(marked, ca.fabs(normal) + spare, ca.if_else(gaps < 0, normal, spare))
        striking = ca.if_else(marked, normal, ca.fmax(normal, 0) + ca.fmax(gaps, 0) / dt)
        return (
            _piece("holding", arguments, [ca.vertcat(holding, speeds[count:, 0])]),
            _piece("striking", arguments, [ca.vertcat(striking, speeds[count:, 0])]),
        )


def _within(values: Sequence[ca.SX | float], most: float) -> ca.SX:
    """Clip from zero up, and keep the whole derivative at either end, which `fmin` would halve."""
    each = ca.densify(ca.vertcat(*map(ca.SX, values)))
    return ca.if_else(each < 0, 0, ca.if_else(each > most, most, each))


def _piece(name: str, arguments: list[ca.SX], results: list[ca.SX]) -> ca.Function:
    return ca.Function(name, arguments, results, PIECE)
