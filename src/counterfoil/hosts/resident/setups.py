"""What the owner chose in `setup`. It is a private file, since a store's URL may hold a password."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from counterfoil.errors import CounterfoilError
from counterfoil.hosts.resident.home import Home
from counterfoil.limits import Limits
from counterfoil.values import digest
from counterfoil.workspace.exclusions import is_within

Scope = Literal["user", "project"]

# An agent waits this long for a locked store and for a look at its files, which fits into a hook's time.
_WAITS = {"busy_seconds": 3, "watch_wait_seconds": 5}


@dataclass(kw_only=True)
class Setup:
    """One host, for the user or for one directory and all below it."""

    host: str
    project: str | None
    store: str
    recall: Literal["session", "project"] = "session"
    # Each file that it changed, with what its editor must know to leave it as it was.
    files: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def scope(self) -> Scope:
        return "project" if self.project else "user"

    @property
    def name(self) -> str:
        """Starts the names of its files in `Home.status`."""
        return f"{self.host}.{digest(self.project).hex()[:16] if self.project else 'user'}"


@dataclass(kw_only=True)
class Setups:
    setups: list[Setup] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)
    limits: dict[str, int | float] = field(default_factory=dict)  # those that the owner has changed
    made_directories: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, home: Home | None = None) -> Self:
        """Empty if `setup` was never run."""
        path = (home or Home()).setups
        try:
            return msgspec.convert(json.loads(path.read_bytes()), cls)
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except (OSError, ValueError) as error:
            raise CounterfoilError(
                "bad_setup",
                f"{path} cannot be read ({error}). Mend it, or delete it and run `counterfoil setup` with "
                "the same --store and --exclude as before.",
            ) from error

    def encode(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"

    def store_limits(self) -> Limits:
        changed: dict[str, Any] = {**_WAITS, **self.limits}
        return Limits(**changed)

    def put(self, setup: Setup) -> None:
        others = [each for each in self.setups if each.name != setup.name]
        self.setups = sorted([*others, setup], key=lambda each: (each.project or "", each.host))

    def find(self, host: str, project: str | None) -> Setup | None:
        return next((each for each in self.setups if (each.host, each.project) == (host, project)), None)

    def covering(self, host: str, directory: Path) -> Setup | None:
        """The nearest project's, or else the user's. It may cover a directory that is excluded."""
        directory = directory.resolve()
        for project in (*map(str, (directory, *directory.parents)), None):
            if setup := self.find(host, project):
                return setup
        return None

    def excludes(self, directory: Path) -> bool:
        return is_within(directory, self.excluded)
