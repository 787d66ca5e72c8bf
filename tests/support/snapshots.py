"""A reader and a writer of snapshots made from docs/format.md alone, to forge files with."""

import hashlib
import io
import struct

import msgspec
import zstandard

FIRST_LINE = b"counterfoil snapshot 2\n"


def taken(session):
    file = io.BytesIO()
    session.snapshot(file)
    return file.getvalue()


def restored(store, data, **options):
    return store.restore(io.BytesIO(data), **options)


def frames_of(data):
    """Each frame's type, and its value: bytes for `D`, and plain values for the others."""
    at, frames = len(FIRST_LINE), []
    while (prefix := struct.unpack_from(">cII", data, at))[0] != b"Z":
        content = zstandard.decompress(data[at + 9 : at + 9 + prefix[1]])
        frames.append([prefix[0], content if prefix[0] == b"D" else msgspec.msgpack.decode(content)])
        at += 9 + prefix[1]
    return frames


def forged(frames, pad=True):
    """A file whose checksum is right, whatever it holds."""
    data = FIRST_LINE
    for type, value in frames:
        content = value if isinstance(value, bytes) else msgspec.msgpack.encode(value)
        stored = zstandard.compress(content).ljust(pad * (len(content) // 50 + 1), b"\0")
        data += struct.pack(">cII", type, len(stored), len(content)) + stored
    return data + struct.pack(">cII", b"Z", 32, 0) + hashlib.sha256(data).digest()


def events_in(frames, kind):
    return [value["data"] for type, value in frames if type == b"E" and value["kind"] == kind]
