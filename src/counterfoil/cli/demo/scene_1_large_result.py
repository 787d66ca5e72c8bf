"""A large result costs the model a short stub, and none of it is lost."""

from counterfoil import Session
from counterfoil.cli.demo._stage import Stage

_SHOWN_LINES = 2


def play(stage: Stage) -> None:
    session = stage.new_session("large-result")
    stage.tell("An agent reads a server's log of 100,000 lines. This is what its model gets, abridged:")
    stub, handle = stage.agent(read_the_log, session)
    stage.quote(_abridged(stub))
    log = server_log()
    stage.confirm(len(stub) <= 4_000, f"{len(log):,} characters became a stub of {len(stub):,}.")

    stage.tell('That process has ended. A new one calls recall(handle, search="order 70413"):')
    found = stage.agent(search_the_log, session, handle, "order 70413")
    stage.quote(found)
    stage.confirm(
        "\n70413:" in found, "It found a line that the stub left out, and did not run the tool again."
    )
    stage.confirm(stage.store.artifacts.read(handle) == log.encode(), "The store holds every byte.")


def read_the_log(session: Session) -> tuple[str, str | None]:
    result = session.call("read_log", server_log, {}, effect="read")
    return result.text, result.handle


def search_the_log(session: Session, handle: str, text: str) -> str:
    return session.recall(handle, search=text)


def server_log() -> str:
    lines = [f"INFO shipped order {n} from depot {n % 17} in {n * 37 % 900} ms\n" for n in range(1, 100_001)]
    lines[41_999] = "ERROR depot 10 refused order 42000: the label printer is offline\n"
    return "".join(lines)


def _abridged(stub: str) -> str:
    sections = [section.split("\n") for section in stub.split("\n--- ")]
    kept = (lines[: _SHOWN_LINES + 1] + ["..."] * (len(lines) > _SHOWN_LINES + 1) for lines in sections)
    return "\n--- ".join("\n".join(lines) for lines in kept)
