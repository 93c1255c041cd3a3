"""Builds the machine that a control loop runs, from a system file or a fitted model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ferro_learn_ros.core.control_section import control_of
from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.system_file import SystemFile, read_system_file
from ferro_learn_ros.model.contact.machine import ContactMachine
from ferro_learn_ros.model.machine import Machine
from ferro_learn_ros.store import load_model
from ferro_learn_ros.store.machine import MachineBundle
from ferro_learn_ros.templates.machines import machine_of


def machine_to_control(system: SystemFile | Path) -> Machine:
    """Return it, or refuse. A fitted model's values and their uncertainty become the prior."""
    source = system if isinstance(system, Path) else "the system"
    given = (
        system
        if not isinstance(system, Path)
        else load_model(system)
        if system.is_dir()
        else read_system_file(system)
    )
    try:
        if isinstance(given, SystemFile):
            machine = machine_of(given)
        elif isinstance(given, MachineBundle):
            machine = _fitted(given)
        else:
            raise InputError(
                "is a wheeled robot's model. Name it in control.model of a robot file."
            )
        if isinstance(machine, ContactMachine):
            raise InputError("control needs smooth motion, without contacts. Use engine.plan.")
        if machine.unknown:
            name = machine.file.states[machine.unknown[0]]
            raise InputError(f"equations: '{name}' has none. Add one, or give a fitted model.")
        control_of(machine.file)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return machine


def _fitted(bundle: MachineBundle) -> Machine:
    machine, fitted = bundle.machine, bundle.manifest.parameters
    parameters = tuple(
        replace(each, value=fitted[each.name].value, std=min(fitted[each.name].std, each.std))
        for each in machine.system.parameters
    )
    return replace(machine, system=replace(machine.system, parameters=parameters))
