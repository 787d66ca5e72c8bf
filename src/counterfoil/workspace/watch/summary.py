"""What looks found, as a receipt names it, and the diffs of any receipt."""

import stat
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from counterfoil.ledger.journal import Journal
from counterfoil.ledger.sessions import Ledger
from counterfoil.workspace.edit_log import CommittedEdit
from counterfoil.workspace.edits.selection import named
from counterfoil.workspace.events import ChangedPath, Version
from counterfoil.workspace.receipts import oldest_first
from counterfoil.workspace.text.unified import of_contents
from counterfoil.workspace.versions import stored_content
from counterfoil.workspace.watch import kept
from counterfoil.workspace.watch.kept import LINK, Difference, Found, State
from counterfoil.workspace.watch.trees import ancestors


def net(found: Iterable[Found]) -> dict[str, Difference]:
    """By absolute path, from the first state to the last."""
    whole: dict[str, Difference] = {}
    for look in found:
        for each in look.differences:
            first = whole.get(path := f"{look.root}/{each.path}", each)
            whole[path] = Difference(each.path, first.before, each.after, first.is_ignored or each.is_ignored)
    return {
        path: each
        for path, each in sorted(whole.items())
        if each.before != each.after or (each.before and not each.is_covered)
    }


def changed_paths(found: Iterable[Found]) -> tuple[list[ChangedPath], list[str]]:
    """Those that are covered, and the others. A directory is named only if no file in it speaks for it."""
    differences = net(found)
    spoken_for = {above for each in differences.values() for above in ancestors(each.path)}
    files, uncovered = [], []
    for path, each in differences.items():
        is_directory = all(state.is_directory for state in (each.before, each.after) if state)
        if not each.is_covered:
            uncovered.append(path + "/" * is_directory)
        elif not is_directory or each.path not in spoken_for or (each.before and each.after):
            before, after = (_shown(state, _is_private(each)) for state in (each.before, each.after))
            files.append(ChangedPath(path=path + "/" * is_directory, before=before, after=after))
    return files, uncovered


def _is_private(each: Difference) -> bool:
    """A directory that is no repository has no rule to ignore its `.env`."""
    return each.is_ignored or each.path.rpartition("/")[2].split(".")[:2] == ["", "env"]


def _shown(state: State | None, is_private: bool) -> str | None:
    """The hash of a plain file, unless it is private: a secret could be guessed from that."""
    if state is None:
        return None
    return state.sha256.hex() if state.sha256 and stat.S_ISREG(state.mode) and not is_private else ""


def diffs(ledger: Ledger, journal: Journal, id: str, paths: Collection[str] | None) -> dict[str, str]:
    """How each file of a receipt changed, by path."""
    receipt = named(oldest_first([journal])[0], id)
    if isinstance(receipt, CommittedEdit):
        return {
            file.path: of_contents(file.path, data_of(ledger, file.before), data_of(ledger, file.after))
            for file in receipt.intent.files
            if paths is None or file.path in paths
        }
    with ledger.db.read() as tx:
        found = kept.found_for(ledger, tx, id)
    if found:
        return diffs_of(found, partial(kept.content, ledger), paths)
    wanted = (file.path for file in receipt.record.files if paths is None or file.path in paths)
    return dict.fromkeys(wanted, "Its contents are no longer kept.")


def data_of(ledger: Ledger, version: Version | None) -> bytes | None:
    """None if it is no longer stored."""
    if version is None:
        return b""
    content = stored_content(ledger.catalog, version)
    return (LINK if content.is_link else b"") + content.data if content else None


def diffs_of(
    found: Sequence[Found], content: Callable[[bytes], bytes | None], paths: Collection[str] | None = None
) -> dict[str, str]:
    """By path, a unified diff or the reason why there is none. Of an ignored file only the name is given."""
    wanted = {file.path for file in changed_paths(found)[0] if paths is None or file.path in paths}
    return {
        name: _diff(path, each, content)
        for path, each in net(found).items()
        for name in (path, f"{path}/")
        if name in wanted
    }


def _diff(path: str, each: Difference, content: Callable[[bytes], bytes | None]) -> str:
    old, new = each.before, each.after
    lines = []
    if old and new and old.mode != new.mode:
        lines.append(f"The mode changes from {stat.filemode(old.mode)} to {stat.filemode(new.mode)}.")
    if _is_private(each):
        lines.append("It is ignored or may hold secrets, so its content is not shown.")
    elif (old and old.sha256) != (new and new.sha256):
        sides = [content(state.sha256) if state and state.sha256 else b"" for state in (old, new)]
        shown = [side and side.replace(LINK, b"a link to ", side.startswith(LINK)) for side in sides]
        lines.append(of_contents(path, *shown) if any(sides) or None in sides else "It is empty.")
    return "\n".join(lines)
