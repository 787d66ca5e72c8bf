"""The first look at a watched directory stores all of it, so it begins before any client calls."""

from collections.abc import Iterable

from counterfoil import Store


def start_first_looks(store: Store, directories: Iterable[str]) -> None:
    for directory in set(directories):
        from counterfoil.workspace.watch.watcher import Watcher

        Watcher(store._ledger).start(directory)
