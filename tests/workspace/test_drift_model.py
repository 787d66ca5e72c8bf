"""Random work over nested mounts, against a model made of three dicts."""

import random

import pytest

import counterfoil
from counterfoil import CounterfoilError
from tests.support.files import kinds
from tests.support.mounts import outside

MOUNTS = {"/w": "local", "/w/d/mem": "memory", "/w/d/mem/deep": "fsspec", "/other": "local"}
DIRECTORIES = ["/w/d", "/w/e", "/w/d/mem/x", "/other/d"]
FILES = [f"{directory}/{name}" for directory in (*MOUNTS, *DIRECTORIES) for name in "ab"]


def mount_of(path):
    return max((prefix for prefix in MOUNTS if path.startswith(f"{prefix}/")), key=len)


class Model:
    """Each operation says whether the workspace should allow it."""

    def __init__(self):
        self.files, self.fingerprints, self.seen = {}, {}, {}

    def drift(self):
        changed = [path for path, data in self.fingerprints.items() if self.files.get(path) != data]
        return {path: "modified" if path in self.files else "deleted" for path in changed}

    def knows(self, path):
        return path not in self.files or self.seen.get(path) == self.files[path]

    def under(self, top, paths):
        return [p for p in paths if f"{p}/".startswith(f"{top}/") and mount_of(p) == mount_of(top)]

    def read(self, path):
        self.seen[path] = self.files.get(path)
        if path in self.files:
            self.fingerprints[path] = self.files[path]
        return path in self.files

    def write(self, path, data):
        if allowed := self.knows(path):
            self.files[path] = self.fingerprints[path] = self.seen[path] = data
        return allowed

    def append(self, path, data):
        knew = self.knows(path)
        self.files[path] = self.files.get(path, b"") + data
        self.fingerprints.pop(path, None)
        self.seen.pop(path, None)
        if knew:
            self.seen[path] = self.files[path]
        return True

    def delete(self, top):
        paths = self.under(top, self.files)
        if allowed := bool(paths) and all(map(self.knows, paths)):
            self._remove(top, paths)
        return allowed

    def move(self, top, to):
        moves = {path: to + path.removeprefix(top) for path in self.under(top, self.files)}
        unread = [path for path in moves if not self.knows(path)]
        is_blocked = top in unread or any(path in self.seen for path in unread)
        if top == to or not moves or is_blocked or any(new in self.files for new in moves.values()):
            return False
        for old, new in moves.items():
            self.write(new, self.files[old])
            if old in unread:
                del self.fingerprints[new], self.seen[new]
        self._remove(top, moves)
        return True

    def _remove(self, top, paths):
        for path in paths:
            del self.files[path]
            self.seen[path] = None
        for path in self.under(top, self.fingerprints):
            del self.fingerprints[path]


def is_allowed(operation, *arguments, **options):
    try:
        operation(*arguments, **options)
    except CounterfoilError:
        return False
    return True


@pytest.mark.parametrize("seed", range(3))
def test_drift_agrees_with_a_simple_model(tmp_path, request, seed):
    chance, model = random.Random(seed), Model()
    mounts = {prefix: outside(kind, tmp_path / prefix[1:], request) for prefix, kind in MOUNTS.items()}
    table = {prefix: mount.location for prefix, mount in mounts.items()}
    no_retries = counterfoil.Limits(retry_window_seconds=0)
    with counterfoil.open(tmp_path / "store", limits=no_retries) as store:
        session = store.session("s")
        workspace, drifts = session.workspace(table), 0
        for step in range(250):
            path, data = chance.choice(FILES), b"%d\n" % step
            action = chance.choice(
                ["read", "read", "write", "append", "move", "delete", "outside", "outside"]
            )
            if action == "outside":
                mount, inside = mounts[mount_of(path)], path.removeprefix(f"{mount_of(path)}/")
                if path in model.files and chance.random() < 0.4:
                    mount.remove(inside), model.files.pop(path)
                else:
                    model.files[path] = chance.choice([data, model.fingerprints.get(path, data)])
                    mount.put(inside, model.files[path])
            else:
                among = DIRECTORIES if action in ("move", "delete") and chance.random() < 0.4 else FILES
                second = {"move": [chance.choice(among)], "write": [data], "append": [data]}.get(action, [])
                arguments, options = (
                    [chance.choice(among), *second],
                    {"recursive": True} if action == "delete" else {},
                )
                expected = getattr(model, action)(*arguments)
                assert is_allowed(getattr(workspace, action), *arguments, **options) == expected, (seed, step)
            assert kinds(session.drift()) == model.drift(), (seed, step)
            drifts += bool(model.drift())
    actual = {
        f"{prefix}/{name}": data for prefix, mount in mounts.items() for name, data in mount.files().items()
    }
    assert actual == model.files and drifts > 80
    with counterfoil.open(tmp_path / "store") as store:  # folded anew
        session = store.session("s")
        session.workspace(table)
        assert kinds(session.drift()) == model.drift()
