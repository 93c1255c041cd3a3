"""A bundle's folder: `bundle.json`, `residual.onnx` if it has a network, and `checksums.json`."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.core.settings import Settings
from ferro_learn_ros.model.network import Network
from ferro_learn_ros.store.bundle import Bundle, Manifest
from ferro_learn_ros.templates.bases import Base, base_of

FORMAT = 1

_MANIFEST, _NETWORK, _CHECKSUMS = "bundle.json", "residual.onnx", "checksums.json"
_LARGEST_FILE = 10_000_000
"""Bytes; a thousand times what a fit writes."""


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


def save_model(bundle: Bundle, path: str | Path) -> None:
    """Write a bundle to a new or empty folder, where it appears whole or not at all."""
    folder = check_destination(path)
    files = {_MANIFEST: _json({"format": FORMAT, **bundle.manifest.model_dump(mode="json")})}
    if bundle.network:
        from ferro_learn_ros.model.onnx_network import to_onnx

        files[_NETWORK] = to_onnx(bundle.network)
    files[_CHECKSUMS] = _json({name: _checksum(data) for name, data in files.items()})
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        partial = Path(scratch, "bundle")
        partial.mkdir()
        for name, data in files.items():
            with (partial / name).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        partial.rename(folder)  # fails, and replaces nothing, if files have appeared there


def load_model(path: str | Path) -> Bundle:
    """Read a bundle. One that is damaged, or newer than this package, is an `InputError`."""
    folder = Path(os.path.expanduser(path))  # noqa: PTH111, because Path's raises for ~nobody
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
    except ValidationError as error:
        first = error.errors()[0]
        reason = f"{_MANIFEST}: {'.'.join(map(str, first['loc']))}: {first['msg']}"
    except ValueError as error:
        reason = str(error)
    raise InputError(f"{folder}: the model is damaged ({reason}). Copy it again, or fit anew.")


def load_base(settings: Settings) -> Base:
    """Return the robot's model, with the bundle that `control.model` names, if any."""
    path = settings.control.model
    if not path:
        return base_of(settings.robot, settings.command.interface)
    try:
        bundle = load_model(path)
    except InputError as error:
        raise InputError(f"control.model: {error}") from None
    if difference := bundle.difference(settings.robot):
        raise InputError(
            f"control.model: {path} belongs to another robot: {difference}. "
            "Fit a model to this robot's logs, or leave control.model empty."
        )
    guesses = bundle.manifest.guesses
    return base_of(settings.robot, settings.command.interface, bundle.network, guesses)


def _read_bundle(folder: Path) -> Bundle:
    text = _read(folder / _MANIFEST)
    # Before the checksums, which a later format may keep elsewhere.
    version = _parse(_MANIFEST, text).get("format")
    if type(version) is not int or version < 1:
        raise ValueError(f"{_MANIFEST} has no valid format number")
    if version > FORMAT:
        raise InputError(
            f"{folder}: has format {version}, and this ferro_learn_ros reads up to {FORMAT}. "
            "Upgrade the package, or fit the model with this version."
        )
    checksums = _parse(_CHECKSUMS, _read(folder / _CHECKSUMS))

    def checked(name: str, data: bytes) -> bytes:
        if checksums.get(name) != _checksum(data):
            raise ValueError(f"{name} does not match its checksum")
        return data

    manifest = Manifest.model_validate_json(checked(_MANIFEST, text))
    network = None
    if manifest.residual:
        # Imported late: a robot without a network should not pay for onnx.
        from ferro_learn_ros.model.onnx_network import from_onnx

        data = checked(_NETWORK, _read(folder / _NETWORK))
        try:
            network = from_onnx(data)
        except ValueError as error:
            raise ValueError(f"{_NETWORK}: {error}") from None
    _check_fit(manifest, network)
    return Bundle(manifest, network)


def _check_fit(manifest: Manifest, network: Network | None) -> None:
    """Refuse contents that are whole, but that the robot's model cannot take."""
    vehicle = base_of(manifest.robot, manifest.interface).vehicle
    free = {each.name: each for each in vehicle.system.parameters if each.std}
    for name, value in manifest.guesses.items():
        if name not in free or not free[name].lower <= value <= free[name].upper:
            raise ValueError(f"{_MANIFEST}: guesses.{name} cannot be {value:g}")
    ends = (vehicle.features.numel(), 2)  # a torque for each side
    if network and (len(network.layers[0][0]), len(network.bound)) != ends:
        raise ValueError(f"{_NETWORK} must have {ends[0]} inputs and {ends[1]} outputs")


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise ValueError(f"{path.name} is missing")
    if path.stat().st_size > _LARGEST_FILE:
        raise ValueError(f"{path.name} is far too large")
    return path.read_bytes()


def _parse(name: str, text: bytes) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise ValueError(f"{name} is no JSON object")
    return content


def _json(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def _checksum(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
