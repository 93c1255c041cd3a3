"""A bundle's folder: `bundle.json`, an ONNX file for each learned graph, and `checksums.json`."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import StringConstraints, ValidationError

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.files import atomic_path
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.core.stored_json import Envelope, NewerFormatError, UnusableFileError
from ferro_learn_ros.model.learned import Part
from ferro_learn_ros.store.auxiliary_models import AuxiliaryModels
from ferro_learn_ros.store.bundle import Record
from ferro_learn_ros.store.machine import MachineBundle, MachineManifest
from ferro_learn_ros.store.robot import RobotBundle, RobotManifest, RobotModel, own_bundle
from ferro_learn_ros.templates.bases import base_of

_MANIFEST, _CHECKSUMS = "bundle.json", "checksums.json"
_FILE = Envelope("part of a model", 10_000_000)
"""A thousand times what a fit writes."""

_Name = Annotated[str, StringConstraints(pattern="^[a-z0-9_]{1,40}$")]
"""It becomes part of a file's name."""


class _Part(Record):
    learner: _Name
    settings: dict[str, Any]
    graphs: tuple[_Name, ...]


class _Parts(Record):
    parts: dict[_Name, _Part]


def check_destination(path: str | Path) -> Path:
    """Return the full path, or refuse a place where a bundle would replace something."""
    try:
        folder = Path(path).expanduser().resolve()
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{path}: exists, and is never overwritten. Name a new folder.")
        if folder == Path.cwd():
            raise InputError(f"{path}: is the current folder. Name a new folder in it.")
        parent = next(each for each in folder.parents if each.exists())
        if not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise InputError(f"{path}: {parent} is no writable folder. Name another place.")
    except (OSError, RuntimeError) as error:
        raise InputError(f"{path}: cannot hold a model: {error}. Name another place.") from None
    return folder


def save_model(bundle: RobotBundle | MachineBundle, path: str | Path) -> None:
    """Write a bundle to a new or empty folder, where it appears whole or not at all."""
    folder = check_destination(path)
    parts = {
        slot: _Part(learner=part.learner, settings=dict(part.settings), graphs=tuple(part.graphs))
        for slot, part in bundle.parts.items()
    }
    content = bundle.manifest.model_dump(mode="json") | _Parts(parts=parts).model_dump(mode="json")
    files = {_MANIFEST: _FILE.dump(content).encode()}
    for slot, part in bundle.parts.items():
        files |= {f"{slot}-{name}.onnx": data for name, data in part.graphs.items()}
    checksums = {name: _checksum(data) for name, data in files.items()}
    files[_CHECKSUMS] = (json.dumps(checksums, indent=2) + "\n").encode()
    write_model(files, folder)


def write_model(files: Mapping[str, bytes], folder: Path) -> None:
    """Write a bundle's files, all or none."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(folder) as partial:
        partial.mkdir()
        for name, data in files.items():
            (partial / name).write_bytes(data)


def load_model(path: str | Path) -> RobotBundle | MachineBundle:
    """Read a bundle. One that is damaged, or newer than this package, is an `InputError`."""
    return _load(path)[0]


def model_files(path: str | Path) -> dict[str, bytes]:
    """Return the files of a valid bundle, as they were when it was checked."""
    return _load(path)[1]


def version_of(path: str | Path) -> str:
    """Return a valid bundle's version, which is the same in any store and outside of one."""
    return version_in({_CHECKSUMS: _read(_expanded(path) / _CHECKSUMS)})


def version_in(files: Mapping[str, bytes]) -> str:
    """Likewise from its files."""
    return hashlib.sha256(files[_CHECKSUMS]).hexdigest()[:12]


def _expanded(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111, because Path's raises for ~nobody


def _load(path: str | Path) -> tuple[RobotBundle | MachineBundle, dict[str, bytes]]:
    folder = _expanded(path)
    try:
        if not (folder / _MANIFEST).exists():
            raise InputError(
                f"{folder}: is no model, for it has no {_MANIFEST}. "
                "Name the folder that `ferro-learn fit --out` wrote."
            )
        return _read_bundle(folder)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{folder}: cannot be read: {error.strerror}.") from None
    except NewerFormatError as error:
        fix = "Upgrade the package, or fit the model with this version."
        raise InputError(f"{folder}: {error}. {fix}") from None
    except ValidationError as error:
        first = error.errors()[0]
        reason = f"{_MANIFEST}: {'.'.join(map(str, first['loc']))}: {first['msg']}"
    except ValueError as error:
        reason = str(error)
    raise InputError(f"{folder}: the model is damaged ({reason}). Copy it again, or fit anew.")


def load_robot_model(settings: Settings) -> RobotModel:
    """Return what the robot drives with, from the bundle that `control.model` names, if any."""
    bundle, robot, interface = own_model(settings), settings.robot, settings.command.interface
    if bundle is None:
        return RobotModel(base_of(robot, interface), AuxiliaryModels())
    auxiliary = (
        bundle.auxiliary if bundle.suits(interface) else replace(bundle.auxiliary, gains=None)
    )
    stds = bundle.stds if bundle.suits(interface) else {}
    return RobotModel(bundle.driven(robot, interface), auxiliary, bundle.sensors(settings), stds)


def own_model(settings: Settings) -> RobotBundle | None:
    """Return the bundle that `control.model` names, which must be this robot's."""
    path = settings.control.model
    if not path:
        return None
    try:
        return own_bundle(load_model(path), settings.robot, path)
    except InputError as error:
        raise InputError(f"control.model: {error}") from None


def _read_bundle(folder: Path) -> tuple[RobotBundle | MachineBundle, dict[str, bytes]]:
    text = _read(folder / _MANIFEST)
    content = _parse(_MANIFEST, text)
    files = {_CHECKSUMS: _read(folder / _CHECKSUMS)}
    checksums = _parse(_CHECKSUMS, files[_CHECKSUMS])

    def checked(name: str, data: bytes) -> bytes:
        if checksums.get(name) != _checksum(data):
            raise ValueError(f"{name} does not match its checksum")
        files[name] = data
        return data

    def graph(name: str) -> bytes:
        return checked(name, _read(folder / name))

    parts = {
        slot: Part(each.learner, each.settings, {n: graph(f"{slot}-{n}.onnx") for n in each.graphs})
        for slot, each in _Parts.model_validate_json(checked(_MANIFEST, text)).parts.items()
    }
    bundle: RobotBundle | MachineBundle
    if "system" in content:
        bundle = MachineBundle(MachineManifest.model_validate_json(text), parts)
    else:
        bundle = RobotBundle(RobotManifest.model_validate_json(text), parts)
    try:
        bundle.check()
    except InputError as error:  # It names a key, and not yet the folder.
        raise ValueError(str(error).rstrip(".")) from None
    return bundle, files


def _read(path: Path) -> bytes:
    try:
        return _FILE.read_bytes(path)
    except FileNotFoundError:
        raise ValueError(f"{path.name} is missing") from None
    except UnusableFileError as error:
        raise ValueError(f"{path.name} {error}") from None


def _parse(name: str, text: bytes) -> dict[str, Any]:
    try:
        return _FILE.parse(text)
    except UnusableFileError as error:
        raise type(error)(f"{name} {error}") from None


def _checksum(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
