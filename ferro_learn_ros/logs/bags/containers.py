"""Walks MCAP, SQLite and ROS 1 bag files from the front, one record at a time.

The readers in `rosbags` start from the index, which a recorder writes last and a power loss
leaves out. These need none, and hold one chunk at most. Formats: mcap.dev/spec and
wiki.ros.org/Bags/Format/2.0.
"""

from __future__ import annotations

import bz2
import io
import shutil
import sqlite3
import struct
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import lz4.frame

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MCAP_MAGIC = b"\x89MCAP0\r\n"
ROS1_MAGIC = b"#ROSBAG V2.0\n"
SQLITE_MAGIC = b"SQLite format 3\0"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAGICS = (MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC, ZSTD_MAGIC)

MAX_RECORD = 2**28
"""Bytes. Recorders close a chunk near 1 MB, or after one image; a length above this is damage."""

DAMAGE = (
    *(EOFError, ValueError, LookupError, struct.error, sqlite3.DatabaseError, zstd.ZstdError),
    *(RuntimeError, OSError),  # how lz4 and bz2 report a bad stream
)
"""What reading a cut or corrupt file raises."""

_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"zstd": zstd.ZstdDecompressor,
    b"lz4": lz4.frame.LZ4FrameDecompressor,
    b"bz2": bz2.BZ2Decompressor,
}


class Topic(NamedTuple):
    """A topic, with its type spelled `package/msg/Name` and its encoding: `cdr` or `ros1`."""

    name: str
    type: str
    encoding: str
    definition: str = ""
    """The text of the type's .msg file and of those it uses, if the bag holds them."""


Record = tuple[Topic, int, Any]
"""A message's topic, its arrival in nanoseconds, and the message as it is encoded."""


def magic_of(file: Path) -> bytes | None:
    """Return which of `MAGICS` the file starts with."""
    with file.open("rb") as stream:
        head = stream.read(16)
    return next((magic for magic in MAGICS if head.startswith(magic)), None)


def records(file: Path) -> Iterator[Record]:
    """Yield messages as they were written. After the last whole one, may raise any of `DAMAGE`."""
    magic = magic_of(file)
    if magic == SQLITE_MAGIC:
        yield from _sqlite(file)
    elif magic == ZSTD_MAGIC:
        yield from _compressed(file)
    elif magic is None:
        raise ValueError("it does not start like a bag")
    else:
        with file.open("rb") as stream:
            stream.seek(len(magic))
            yield from _mcap(stream) if magic == MCAP_MAGIC else _ros1(stream)


def inflate_message(data: bytes) -> bytes:
    """Undo `ros2 bag record --compression-mode message`, which only the metadata announces."""
    return _inflate(b"zstd", data) if data.startswith(ZSTD_MAGIC) else data


def _compressed(file: Path) -> Iterator[Record]:
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "bag")
        # What a cut stream held is a cut bag, and is reported as one.
        with zstd.open(file) as source, plain.open("wb") as target, suppress(EOFError):
            shutil.copyfileobj(source, target)
        if magic_of(plain) == ZSTD_MAGIC:
            raise ValueError("it is compressed twice")
        yield from records(plain)


def _sqlite(file: Path) -> Iterator[Record]:
    journal = Path(f"{file}-wal")
    if journal.exists() and journal.stat().st_size:
        # The newest messages are in the journal, and folding it in writes: do that to a copy.
        with tempfile.TemporaryDirectory() as folder:
            shutil.copyfile(journal, Path(folder, "bag-wal"))
            yield from _query(shutil.copyfile(file, Path(folder, "bag")).as_uri())
    else:
        yield from _query(file.resolve().as_uri() + "?immutable=1")


def _query(uri: str) -> Iterator[Record]:
    with closing(sqlite3.connect(uri, uri=True)) as database:
        # Without this, SQLite refuses all of a file that is shorter than its header says.
        database.execute("PRAGMA writable_schema = ON")
        rows = database.execute("SELECT id, name, type, serialization_format FROM topics")
        topics = {key: Topic(*map(str, fields)) for key, *fields in rows}
        with suppress(sqlite3.DatabaseError):  # Bags hold definitions since Iron.
            query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
            texts = dict(database.execute(query))
            for key, topic in topics.items():
                topics[key] = topic._replace(definition=str(texts.get(topic.type, "")))
        rows = database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id")
        for key, arrival, data in rows:
            if not (isinstance(arrival, int) and isinstance(data, bytes)):
                raise ValueError("a row is not a message")
            yield topics[key], arrival, data


def _mcap(stream: IO[bytes]) -> Iterator[Record]:
    schema, channel, message, chunk, data_end = 0x03, 0x04, 0x05, 0x06, 0x0F
    types: dict[int, tuple[str, str]] = {}
    topics: dict[int, Topic] = {}
    for opcode, body in _mcap_records(stream):
        if opcode == data_end:
            return
        inner = _mcap_chunk(body) if opcode == chunk else [(opcode, body)]
        for kind, fields in inner:
            if kind == message:
                key, _, arrival, _ = _unpack("<HIQQ", fields)
                yield topics[key], arrival, fields.read()
            elif kind == schema:
                (key,) = _unpack("<H", fields)
                name, _, text = (_sized(fields) for _ in range(3))
                types[key] = _ros2_spelling(name.decode()), text.decode(errors="replace")
            elif kind == channel:
                key, type_key = _unpack("<HH", fields)
                topic, encoding = _sized(fields).decode(), _sized(fields).decode()
                type_name, definition = types.get(type_key, ("", ""))
                topics[key] = Topic(topic, type_name, encoding, definition)
    raise EOFError


def _mcap_records(stream: IO[bytes]) -> Iterator[tuple[int, IO[bytes]]]:
    chunk = 0x06
    while head := stream.read(9):
        opcode, size = struct.unpack("<BQ", head)
        if not opcode or size > MAX_RECORD:  # a power loss can leave zeros behind
            raise ValueError("a record is damaged")
        body = stream.read(size)
        if len(body) < size and opcode != chunk:  # a cut chunk still starts with whole messages
            raise EOFError
        yield opcode, io.BytesIO(body)


def _mcap_chunk(body: IO[bytes]) -> Iterator[tuple[int, IO[bytes]]]:
    _, _, _, checksum = _unpack("<QQQI", body)
    compression = _sized(body)
    (size,) = _unpack("<Q", body)
    packed = body.read(min(size, MAX_RECORD))
    data = _inflate(compression, packed)
    if checksum and len(packed) == size and zlib.crc32(data) != checksum:
        raise ValueError("a chunk fails its checksum")
    return _mcap_records(io.BytesIO(data))


def _ros1(stream: IO[bytes]) -> Iterator[Record]:
    message, bag_header, connection = b"\x02", b"\x03", b"\x07"
    topics: dict[bytes, Topic] = {}
    index_position = 0
    for header, data in _ros1_records(stream):
        if header["op"] == message:
            sec, nanosec = struct.unpack("<II", header["time"])
            yield topics[header["conn"]], sec * 10**9 + nanosec, data
        elif header["op"] == connection:
            fields = _ros1_fields(data)
            name = _ros2_spelling(fields["type"].decode())
            definition = fields.get("message_definition", b"").decode(errors="replace")
            topics[header["conn"]] = Topic(header["topic"].decode(), name, "ros1", definition)
        elif header["op"] == bag_header:
            (index_position,) = struct.unpack("<Q", header["index_pos"])
    if not 0 < index_position <= stream.tell():
        raise EOFError


def _ros1_records(
    stream: IO[bytes], *, in_chunk: bool = False
) -> Iterator[tuple[dict[str, bytes], bytes]]:
    chunk = b"\x05"
    while stream.read(1):
        stream.seek(-1, io.SEEK_CUR)
        header = _ros1_fields(_sized(stream))
        if header["op"] == chunk and not in_chunk:
            (size,) = _unpack("<I", stream)
            # A chunk's size stays zero until it is closed; the open one runs to the file's end.
            data = _inflate(header["compression"], stream.read(min(size or MAX_RECORD, MAX_RECORD)))
            yield from _ros1_records(io.BytesIO(data), in_chunk=True)
        else:
            yield header, _sized(stream)


def _ros1_fields(data: bytes) -> dict[str, bytes]:
    stream, fields = io.BytesIO(data), {}
    while stream.tell() < len(data):
        name, _, value = _sized(stream).partition(b"=")
        fields[name.decode()] = value
    return fields


def _ros2_spelling(type_name: str) -> str:
    return type_name if "/msg/" in type_name else type_name.replace("/", "/msg/")


def _inflate(compression: bytes, data: bytes) -> bytes:
    """Decompress as much as there is, so that a cut chunk gives its beginning."""
    if compression in (b"", b"none"):
        return data
    return bytes(_DECOMPRESSORS[compression]().decompress(data, MAX_RECORD))


def _unpack(layout: str, stream: IO[bytes]) -> tuple[Any, ...]:
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def _sized(stream: IO[bytes]) -> bytes:
    """Read bytes that follow their own 32-bit length."""
    (size,) = _unpack("<I", stream)
    data = stream.read(min(size, MAX_RECORD))
    if len(data) < size:
        raise EOFError
    return data
