"""What a disk may hold after a power loss.

A kill leaves the page cache alone, so it cannot reveal a missing sync. This model watches a directory tree
and remembers each state that a file or a name has had since it was last synced. Any of them may survive,
each block of a file and each name on its own, except that a rename is never torn.
"""

import os
import stat
from dataclasses import dataclass, field

_BLOCK = 4096


@dataclass
class _Node:
    """A file, link or directory. In each list of states the first is the durable one."""

    mode: int
    descriptor: int | None  # never closed: that keeps the inode from being reused, and SQLite's locks held
    contents: list[bytes] = field(default_factory=lambda: [b""])
    entries: dict[str, list[int | None]] = field(default_factory=dict)


class Disk:
    def __init__(self, root):
        self._root, self._nodes = root, {}
        self._top = self.observe()
        for inode in self._nodes:
            self._settle(inode)

    def observe(self, path=None):
        path = path or self._root
        found = os.lstat(path)
        if stat.S_ISLNK(found.st_mode):
            self._nodes[found.st_ino] = _Node(found.st_mode, None, [os.fsencode(path.readlink())])
            return found.st_ino
        if found.st_ino not in self._nodes or self._nodes[found.st_ino].descriptor is None:
            self._nodes[found.st_ino] = _Node(found.st_mode, os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        node = self._nodes[found.st_ino]
        node.mode = found.st_mode
        if stat.S_ISDIR(node.mode):
            # SQLite rebuilds its shared memory from the log.
            now = {child.name: self.observe(child) for child in path.iterdir() if child.name[-4:] != "-shm"}
            for name in sorted({*node.entries, *now}):
                _remember(node.entries.setdefault(name, [None]), now.get(name))
        else:
            _remember(node.contents, os.pread(node.descriptor, found.st_size, 0))
        return found.st_ino

    def synced(self, inode):
        self.observe()
        if inode in self._nodes:
            self._settle(inode)

    def _settle(self, inode):
        node = self._nodes[inode]
        for states in (node.contents, *node.entries.values()):
            del states[:-1]

    def aftermaths(self, random):
        """Trees that may be left: with all that was not synced lost, with only names kept, and by chance."""
        self.observe()
        oldest, newest = (lambda states: states[0]), (lambda states: states[-1])
        trees = []
        for name, content in ((oldest, oldest), (newest, oldest), (random.choice, random.choice)):
            if (tree := self._tree(name, content)) not in trees:
                trees.append(tree)
        return trees

    def _tree(self, pick_name, pick_content):
        states = {(at, name): was for at, node in self._nodes.items() for name, was in node.entries.items()}
        names = {place: pick_name(was) for place, was in states.items()}
        before = {was[0] for was in states.values()}
        for place, was in states.items():
            if was[-1] in before and was[-1] is not None and was[-1] not in names.values():
                names[place] = was[-1]  # it was renamed, so it has its old name or its new one
        tree = {}

        def walk(inode, path):
            node = self._nodes[inode]
            is_directory = stat.S_ISDIR(node.mode)
            tree[path] = (inode, node.mode, None if is_directory else _blend(node.contents, pick_content))
            for name in node.entries:
                if (child := names[inode, name]) is not None:
                    walk(child, (*path, name))

        walk(self._top, ())
        return tree


def _remember(states, state):
    if states[-1] != state:
        states.append(state)


def _blend(versions, pick):
    size = len(pick(versions))
    blocks = (pick(versions)[at : at + _BLOCK].ljust(_BLOCK, b"\0") for at in range(0, size, _BLOCK))
    return b"".join(blocks)[:size]


def write_out(tree, root):
    first_names = {}
    for parts, (inode, mode, content) in tree.items():
        path = root.joinpath(*parts)
        if stat.S_ISLNK(mode):
            path.symlink_to(os.fsdecode(content))
            continue
        if content is None:
            path.mkdir()
        elif first_names.setdefault(inode, path) == path:
            path.write_bytes(content)
        else:
            path.hardlink_to(first_names[inode])
        path.chmod(stat.S_IMODE(mode))
