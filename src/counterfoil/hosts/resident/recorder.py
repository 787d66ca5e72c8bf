"""From a request to the store that it belongs in, if any, and what becomes of a failure on the way."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import counterfoil
from counterfoil import CounterfoilError, Limits, Store
from counterfoil.hosts.base import Payload
from counterfoil.hosts.hooks.core import Hooks
from counterfoil.hosts.known import HOSTS
from counterfoil.hosts.resident import tool_hooks
from counterfoil.hosts.resident.home import Home, identity
from counterfoil.hosts.resident.process import Request, log
from counterfoil.hosts.resident.setups import Setup, Setups
from counterfoil.system import processes
from counterfoil.workspace.exclusions import mark_of

# After these, the store is opened again: a connection remembers what it could not write, or has lost.
_REOPENED = ("read_only", "io_error", "damaged", "unavailable", "store_replaced", "closed")
_MOST_HOSTS = 256
_IN_TURN_SECONDS = 2


@dataclass
class OpenStore:
    store: Store
    hooks: Hooks
    users: int = 0

    def close(self) -> None:
        try:
            self.hooks.close()
        finally:
            self.store.close()


class Recorder:
    """Threads may share it."""

    def __init__(self, home: Home) -> None:
        self._home, self._lock = home, threading.Lock()
        self._setups = Setups()
        self._loaded_from: object = None
        self._stores: dict[tuple[str, Limits], OpenStore] = {}
        self._released: dict[int, threading.Event] = {}  # each host's last that is still being recorded
        self._scopes: dict[tuple[int, str], str] = {}

    def hook(self, request: Request, payload: Payload | None = None) -> Payload:
        """The answer to a hook, whose input is the request's body unless it is given. It never raises."""
        try:
            payload = json.loads(request.body) if payload is None else payload
            with self._in_turn(request, is_released=tool_hooks.needs_no_answer(request.host, payload)):
                return self._hook(request, payload)
        except Exception as error:
            self.note_gap(request.host, error)
            return {}

    @contextmanager
    def _in_turn(self, request: Request, *, is_released: bool) -> Iterator[None]:
        """A hook that its host did not wait for is still recorded before that host's next."""
        done = threading.Event()
        with self._lock:
            earlier = self._released.get(request.pid)
            if is_released:
                self._released[request.pid] = done
        try:
            if is_released:
                request.release()
            if earlier:
                earlier.wait(_IN_TURN_SECONDS)
            yield
        finally:
            done.set()
            with self._lock:
                if self._released.get(request.pid) is done:
                    del self._released[request.pid]

    def _hook(self, request: Request, payload: Payload) -> Payload:
        now_in = Path(payload.get("cwd") or request.directory)
        directory = start_of(request) if request.host == "claude-code" else now_in
        if self._is_excluded(payload, directory, now_in):
            return {}
        setup = self._current().covering(request.host, directory)
        if not setup or not self._is_first_scope(request, payload["hook_event_name"]):
            return {}
        self._home.note_seen(f"{setup.name}.fired")
        event = (HOSTS[request.host], payload, request.pid, directory, request.environment)
        try:
            with self.opened(setup) as opened:
                answer = opened.hooks.handle(*event)
        except CounterfoilError as error:
            if error.code != "store_replaced":
                raise
            with self.opened(setup) as opened:  # the one that is there now
                answer = opened.hooks.handle(*event)
        self._home.note_seen(f"{setup.name}.recorded")
        is_codex_turn_end = (request.host, payload["hook_event_name"]) == ("codex", "Stop")
        if is_codex_turn_end and self._home.has_lost_server(request.pid):  # the others restart theirs
            self._home.note_gap(request.host, "server_ended")
        return answer

    def note_gap(self, host: str, error: Exception) -> None:
        self._home.note_gap(host, error.code if isinstance(error, CounterfoilError) else "failed")
        log.warning("%s: %s", host, error, exc_info=not isinstance(error, CounterfoilError))

    def setup_for(self, request: Request) -> Setup | None:
        """For a request that is no hook's. None where nothing is recorded."""
        setups, directory = self._current(), start_of(request)
        return None if setups.excludes(directory) else setups.covering(request.host, directory)

    def _current(self) -> Setups:
        with self._lock:
            if (now := identity(self._home.setups)) != self._loaded_from:
                self._setups, self._loaded_from = Setups.load(self._home), now
                self._scopes.clear()
            return self._setups

    def _is_excluded(self, payload: Payload, *directories: Path) -> bool:
        """A conversation that has once been there stays out, since its log would bring in what it did."""
        if not (setups := self._current()).excluded:
            return False
        mark = mark_of(payload.get("parent_id") or payload.get("session_id"))
        if any(map(setups.excludes, directories)):
            self._home.note_seen(mark)
            return True
        return bool(self._home.last_seen(mark))

    def _is_first_scope(self, request: Request, event: str) -> bool:
        """A host that has the user's hooks and a project's may run both, or trust only one.

        So for each kind of event, the one that is heard first from a process is the one that counts.
        """
        with self._lock:
            if len(self._scopes) > _MOST_HOSTS:
                self._scopes = {key: s for key, s in self._scopes.items() if not processes.has_ended(key[0])}
            return self._scopes.setdefault((request.pid, event), request.scope) == request.scope

    @contextmanager
    def opened(self, setup: Setup) -> Iterator[OpenStore]:
        key = (setup.store, self._setups.store_limits())
        opened = self._take(key)
        is_spoiled = False
        try:
            yield opened
        except CounterfoilError as error:
            is_spoiled = error.code in _REOPENED
            raise
        finally:
            with self._lock:
                opened.users -= 1
                if is_spoiled and self._stores.get(key) is opened:
                    del self._stores[key]
                is_last = not opened.users and self._stores.get(key) is not opened
            if is_last:
                threading.Thread(target=opened.close).start()

    def _take(self, key: tuple[str, Limits]) -> OpenStore:
        """No lock is held while a store opens, so one that is out of reach holds up no other."""
        with self._lock:
            if opened := self._stores.get(key):
                opened.users += 1
                return opened
        store = counterfoil.open(key[0], limits=key[1])
        ours = OpenStore(store, Hooks(store))
        with self._lock:
            opened = self._stores.setdefault(key, ours)
            opened.users += 1
        if opened is not ours:
            ours.close()
        return opened

    def close(self) -> None:
        for opened in self._stores.values():
            opened.close()


def start_of(request: Request) -> Path:
    """Claude Code runs a hook wherever the agent has gone since, and other hosts may inherit its variable."""
    named = request.environment.get("CLAUDE_PROJECT_DIR") if request.host == "claude-code" else None
    return Path(named or request.directory)
