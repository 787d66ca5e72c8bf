"""Look for a secret the way that someone who got hold of a store's files would."""

import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import zstandard

import counterfoil

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")


@contextmanager
def refused(code):
    with pytest.raises(counterfoil.CounterfoilError) as caught:
        yield caught
    assert caught.value.code == code, caught.value


def _unpacked(data):
    """The data, and whatever can be decompressed from anywhere in it."""
    yield data
    at = data.find(_ZSTD_MAGIC)
    while at >= 0:
        with suppress(zstandard.ZstdError):
            yield zstandard.ZstdDecompressor().decompressobj().decompress(data[at : at + 200_000])
        at = data.find(_ZSTD_MAGIC, at + 1)


def _read_elsewhere(path):
    """Closing a file here would drop the locks that this process's open stores hold on it."""
    return subprocess.run(["cat", path], capture_output=True, check=True).stdout


def holds(data, *texts):
    """Whether the bytes hold any of the texts, in any encoding, compressed or not."""
    wanted = [text.encode(encoding, "surrogatepass") for text in texts for encoding in _ENCODINGS]
    return any(form in piece for piece in _unpacked(data) for form in wanted)


def traces(directory, *texts):
    """The names of the files that hold any of the texts."""
    files = [path for path in Path(directory).rglob("*") if path.is_file()]
    return sorted(path.name for path in files if holds(_read_elsewhere(path), *texts))


@contextmanager
def held_open(location):
    """Another process has the store open, so that no last close tidies its log away."""
    program = (
        "import counterfoil, sys; s = counterfoil.open(sys.argv[1]); s.sessions(); print(flush=True); input()"
    )
    command = [sys.executable, "-c", program, str(location)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()
        try:
            yield
        finally:
            other.communicate(b"\n")
