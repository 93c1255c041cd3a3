"""The envelope of every stored JSON file: a bounded size, a format number, perhaps a checksum."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

_Model = TypeVar("_Model", bound=BaseModel)


class UnusableFileError(ValueError):
    """Its message follows the file's name, as in "is damaged"."""


class NewerFormatError(UnusableFileError):
    """A later release wrote it."""


@dataclass(frozen=True)
class Envelope:
    """One kind of file."""

    kind: str
    """What it holds, for messages."""
    largest: int
    """Bytes."""
    summed: Callable[[Mapping[str, Any]], object] | None = None
    """Picks what the checksum covers. Stored files rest on it, so it can never change."""
    format: int = 1

    def dump(self, content: Mapping[str, Any], indent: int | None = 2) -> str:
        """Return the file's text."""
        whole = {"format": self.format, **content}
        if self.summed:
            whole["checksum"] = digest_of(self.summed(whole))
        return json.dumps(whole, indent=indent) + "\n"

    def read(self, path: Path) -> dict[str, Any]:
        """Return the content, or raise `UnusableFileError`."""
        try:
            return self.parse(self.read_bytes(path))
        except OSError as error:
            raise UnusableFileError(f"cannot be read: {error.strerror}") from None

    def read_as(self, model: type[_Model], path: Path, key: str = "") -> _Model:
        """Return it, or what it holds under `key`, validated."""
        content = self.read(path)
        try:
            return model.model_validate(content.get(key) if key else content)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))[:80]
            raise UnusableFileError(f"is damaged ({place}: {first['msg']})") from None

    def read_bytes(self, path: Path) -> bytes:
        """Return a file as it is, unless it is no plain file or is far too large."""
        if path.stat().st_size > self.largest or not path.is_file():
            raise UnusableFileError(f"is no {self.kind}")
        return path.read_bytes()

    def parse(self, data: bytes) -> dict[str, Any]:
        """Return the content of a file's bytes. The first events of a store had no format."""
        try:
            content = json.loads(data)
            version = content.get("format", 1)
            # Before the checksum, which a later format may keep elsewhere.
            if type(version) is int and version > self.format:
                raise NewerFormatError(
                    f"has format {str(version)[:20]}, and this version reads up to {self.format}"
                )
            intact = not self.summed or content["checksum"] == digest_of(self.summed(content))
            if intact and type(version) is int and version > 0:
                return dict(content)
        except NewerFormatError:
            raise
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            ArithmeticError,
            RecursionError,
        ):
            pass
        raise UnusableFileError(f"is damaged, or is no {self.kind}")


def digest_of(content: object) -> str:
    """Return 16 hex digits that follow from plain data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
