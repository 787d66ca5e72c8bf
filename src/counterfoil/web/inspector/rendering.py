"""Templates, and the only ways in which stored text becomes HTML."""

import re
import shlex
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape

from counterfoil.display import words

_TERMINAL_CODES = re.compile(r"\x1b\[\??[0-9;]*[A-HJKhlm]")  # colours, the cursor, and modes
_JSON_TOKEN = re.compile(
    r'(?P<key>"(?:[^"\\]|\\.)*+"(?=:))|(?P<string>"(?:[^"\\]|\\.)*+"?)'
    r"|(?P<number>-?[0-9][0-9.eE+-]*)|(?P<literal>true|false|null)"
)
_TONES = {
    "good": ("completed", "happened", "passed", "ok"),
    "bad": ("failed", "denied", "timed_out", "deleted"),
    "warn": ("unknown", "held_back", "interrupted", "suspended", "modified", "started"),
    "info": ("replayed", "running", "pruned"),
}


def url(path: str, /, **parameters: object) -> str:
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, quote_via=quote, errors='replace')}" if given else path


def _readable(text: str) -> str:
    return words.harmless(_TERMINAL_CODES.sub("", text))


def _finalize(value: Any) -> Any:
    """Every value passes here, and is then escaped unless it is `Markup`."""
    return _readable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _wrapped(text: str, pattern: re.Pattern[str], template: Markup) -> Markup:
    """The text, escaped, with each match put in the template."""
    text, pieces, end = _readable(text), [], 0
    for found in pattern.finditer(text):
        inner = found[found.lastgroup or 0]
        pieces += [escape(text[end : found.start()]), template.format(text=inner, group=found.lastgroup)]
        end = found.end()
    return Markup().join([*pieces, escape(text[end:])])


def _linked(text: str) -> Markup:
    return _wrapped(text, words.HANDLE, Markup('<a href="/artifact?handle={text}">{text}</a>'))


def _coloured(text: str) -> Markup:
    return _wrapped(text, _JSON_TOKEN, Markup('<span class="json-{group}">{text}</span>'))


def _quoted(message: str) -> Markup:
    """Counterfoil's own messages put commands between backticks."""
    return _wrapped(message, re.compile("`(?P<code>[^`]+)`"), Markup("<code>{text}</code>"))


def _marked(text: str, found: str) -> Markup:
    if not (found := _readable(found)):
        return escape(_readable(text))
    return _wrapped(text, re.compile(re.escape(found), re.IGNORECASE), Markup("<mark>{text}</mark>"))


def _around(text: str, found: str, most: int) -> str:
    """On one line, from just before the first match."""
    match = re.search(re.escape(found), text, re.IGNORECASE)
    start = max(match.start() - most // 4, 0) if match else 0
    return ("…" if start else "") + words.gist(text[start:], most)


def _opening(text: str, most: int) -> str:
    """At most so many characters, and lines in proportion, cut after a line or word if one is near."""
    start = "\n".join(text[:most].split("\n", most // 50)[: most // 50])
    if len(start) == most < len(text):
        start = start[: next((end for end in map(start.rfind, "\n ") if end > most // 2), most)]
    return start.rstrip()


def _brief(number: float) -> str:
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(number) >= 0.9995 * size:
            return f"{number / size:.{int(abs(number) < 99.95 * size)}f}".removesuffix(".0") + suffix
    return f"{number:.0f}"


def _size(size_bytes: int) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size_bytes >= size:
            return f"{size_bytes / size:.1f} {unit}"
    return words.counted(size_bytes, "byte")


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    if seconds > 7 * 86_400:
        return f"{moment.astimezone():%d %b %Y}".lstrip("0")
    return "just now" if seconds < 120 else f"{words.duration(seconds)} ago"


def _tone(status: str) -> str:
    return next((tone for tone, statuses in _TONES.items() if status in statuses), "plain")


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_finalize,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals["url"] = url
_environment.filters |= {
    "ago": _ago,
    "around": _around,
    "brief": _brief,
    "clock": lambda moment: f"{moment.astimezone():%H:%M:%S}",
    "coloured": _coloured,
    "command": shlex.join,
    "commas": lambda number: f"{number:,.0f}",
    "counted": words.counted,
    "day": lambda moment: f"{(local := moment.astimezone()):%A}, {local.day} {local:%B %Y}",
    "duration": words.duration,
    "gist": lambda text, most: words.gist(_TERMINAL_CODES.sub("", text[: 8 * most]), most),
    "json": lambda value: words.as_json(value, indent=2),
    "linked": _linked,
    "marked": _marked,
    "moment": lambda moment: f"{moment.astimezone():%d %b %Y, %H:%M:%S}".lstrip("0"),
    "opening": _opening,
    "quoted": _quoted,
    "size": _size,
    "tone": _tone,
}


def render(template: str, /, **values: Any) -> str:
    return _environment.get_template(f"{template}.html").render(values)
