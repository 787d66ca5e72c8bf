"""Each kind of mount, with a way to change its files behind the workspace's back."""

import secrets
import shutil
from dataclasses import dataclass
from typing import Any

from tests.support.files import fill, tree

KINDS = ("local", "memory", "fsspec", "s3", "versioned s3")


@dataclass
class Outside:
    """`location` is what to mount."""

    location: Any
    put: Any
    remove: Any
    files: Any


def outside(kind, directory, request):
    if kind == "local":
        return _local(fill(directory, {}))
    if kind == "memory":
        files = {}
        return Outside(files, files.__setitem__, files.__delitem__, files.copy)
    if kind == "fsspec":
        return _fsspec(f"/{secrets.token_hex(6)}")
    return bucket(request.getfixturevalue("s3"), versioned=kind.startswith("versioned"))


def _local(root):
    def put(name, data):
        if (root / name).is_dir():
            shutil.rmtree(root / name)
        fill(root, {name: data})

    def files():
        return {name: data for name, data in tree(root).items() if data is not None}

    return Outside(root, put, lambda name: (root / name).unlink(), files)


def _fsspec(root):
    import fsspec

    memory = fsspec.filesystem("memory")
    return Outside(
        f"memory://{root[1:]}",
        lambda name, data: memory.pipe_file(f"{root}/{name}", data),
        lambda name: memory.rm_file(f"{root}/{name}"),
        lambda: {path.removeprefix(f"{root}/"): memory.cat_file(path) for path in memory.find(root)},
    )


def bucket(s3, *, versioned):
    from obstore.store import from_url

    url = f"s3://{s3.bucket(versioned=versioned)}/under/here"
    store = from_url(url)

    def files():
        return {each["path"]: bytes(store.get(each["path"]).bytes()) for each in store.list().collect()}

    return Outside(url, store.put, store.delete, files)
