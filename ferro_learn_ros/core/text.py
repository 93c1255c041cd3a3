"""Text files, as editors and spreadsheets on any system save them."""

from __future__ import annotations

import codecs


def encoding_of(head: bytes) -> str:
    """Return the encoding of a file that starts with these bytes."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)  # `head` may end inside a character
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"
