"""What can be scrubbed without breaking the store."""

from contextlib import suppress

import msgspec

from counterfoil.artifacts.scrub_mark import SCRUB_MARK
from counterfoil.context.builtins import DEFINITIONS
from counterfoil.context.formats import FORMATS
from counterfoil.context.policy import Policy, ToolPolicy
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.events import KINDS

_SHORTEST, _LONGEST = 4, 8_192  # the pattern for a longer one outgrows its automaton

# The words that give messages and results their structure.
_STRUCTURE = """
    role system developer user assistant content text type name arguments input output message custom
    tool_calls tool_call_id tool_use_id tool_result is_error function_call_output custom_tool_call_output
    redacted_thinking signature reasoning summary_text encrypted_content input_text output_text input_image
    image_url source base64 media_type cache_control ephemeral status completed structuredContent isError
    description parameters properties required object string integer boolean true false null
    text/plain application/json application/octet-stream value not_run not_stored held_back invalid_arguments
"""


def checked_secret(secret: object) -> str:
    if isinstance(secret, bytes):
        secret = _decoded(secret)
    if not isinstance(secret, str):
        raise _bad(f"is a {type(secret).__name__}", "Pass text.")
    secret = secret.strip()
    if len(secret) < _SHORTEST:
        raise _bad(f"is shorter than {_SHORTEST} characters", "Give all of it, with what surrounds it.")
    if len(secret) > _LONGEST:
        raise _bad(f"is longer than {_LONGEST:,} characters", "Scrub it in parts, or delete its session.")
    if SCRUB_MARK in secret or any(secret in word for word in _words()):
        raise _bad("is a word that sessions are built from", "Give it together with what surrounds it.")
    return secret


def _decoded(data: bytes) -> str:
    for encoding in ("utf-8", "cp1252"):
        with suppress(UnicodeDecodeError):
            return data.decode(encoding)
    return data.decode("latin-1")


def _words() -> set[str]:
    words = {
        SCRUB_MARK,
        repr(DEFINITIONS),
        *_STRUCTURE.split(),
        *FORMATS,
        *vars(Policy()),
        *vars(ToolPolicy()),
    }
    for schema in msgspec.json.schema_components(KINDS.values())[1].values():
        for name, field in schema.get("properties", {}).items():
            words.add(name)
            for choice in field.get("anyOf", [field]):
                words.update(choice.get("enum", ()))
    return words


def _bad(how: str, advice: str) -> CounterfoilError:
    return CounterfoilError("bad_secret", f"The secret {how}. Nothing was changed. {advice}")
