"""Text files, as editors and spreadsheets on any system save them."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bs4.dammit import UnicodeDammit


def decoded(data: bytes) -> UnicodeDammit:
    """Return the text as `unicode_markup`, and its `original_encoding`. Latin-1 takes any bytes."""
    from bs4.dammit import UnicodeDammit  # Slow to import, and most nodes never need it.

    # Given no bytes at all, it would log a warning about undecodable characters.
    return UnicodeDammit(data or b" ", user_encodings=["utf-8", "windows-1252", "latin-1"])
