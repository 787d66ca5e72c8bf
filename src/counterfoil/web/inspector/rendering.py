"""Templates, and the only ways in which stored text becomes HTML."""

import re
import shlex
from datetime import UTC, datetime
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape

from counterfoil.display import words
from counterfoil.hosts.known import HOSTS

_TERMINAL_CODES = re.compile(r"\x1b\[\??[0-9;]*[A-HJKhlm]")  # colours, the cursor, and modes
_WORD_ENDING = re.compile(r"(?<=\w{4})(?:ing|ed|ies|es|s|y|e)$")
_JSON_TOKEN = re.compile(
    r'(?P<key>"(?:[^"\\]|\\.)*+"(?=:))|(?P<string>"(?:[^"\\]|\\.)*+"?)'
    r"|(?P<number>-?[0-9][0-9.eE+-]*)|(?P<literal>true|false|null)"
)
_HANDLE_LINK = Markup('<a href="artifact?handle={text}">{text}</a>')
_MARKDOWN = re.compile(
    rf"^```\w*\n(?P<block>(?:(?!```).*\n)*+)```$\n?|`?(?P<handle>{words.HANDLE.pattern})`?|`(?P<code>[^`\n]+)`"
    r"|(?<![\w*/])\*\*(?P<bold>\w[^*`\n]*)\*\*(?!\w)|^#{1,4} (?P<heading>[^*`\n]+)$",
    re.MULTILINE,
)
_MARKDOWN_AS = {
    "block": Markup('<span class="code">{text}</span>'),
    "handle": _HANDLE_LINK,
    "code": Markup("<code>{text}</code>"),
    **dict.fromkeys(("bold", "heading"), Markup("<b>{text}</b>")),
}
_TONES = {
    "good": ("completed", "happened", "passed", "ok", "created", "to_restore"),
    "bad": ("failed", "denied", "timed_out", "deleted", "to_remove"),
    "warn": ("unknown", "held_back", "interrupted", "suspended", "modified", "started", "uncertain"),
    "info": ("replayed", "running", "pruned", "moved"),
}


def url(path: str, /, **parameters: object) -> str:
    """Relative, so that it holds under any prefix, even one that a proxy takes off without a word."""
    path = path.removeprefix("/") or "./"
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, quote_via=quote, errors='replace')}" if given else path


def _readable(text: str) -> str:
    return words.harmless(_TERMINAL_CODES.sub("", text))


def _finalize(value: Any) -> Any:
    """Every value passes here, and is then escaped unless it is `Markup`."""
    return _readable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _wrapped(text: str, pattern: re.Pattern[str], template: Markup | dict[str, Markup]) -> Markup:
    """The text, escaped, with each match put in the template, or in that of its group."""
    text, pieces, end = _readable(text), [], 0
    for found in pattern.finditer(text):
        inner = found[found.lastgroup or 0]
        own = template[found.lastgroup or ""] if isinstance(template, dict) else template
        pieces += [escape(text[end : found.start()]), own.format(text=inner, group=found.lastgroup)]
        end = found.end()
    return Markup().join([*pieces, escape(text[end:])])


def _linked(text: str) -> Markup:
    return _wrapped(text, words.HANDLE, _HANDLE_LINK)


def _prose(text: str) -> Markup:
    """The marks that models use most. It makes no link but to an artifact."""
    return _wrapped(text, _MARKDOWN, _MARKDOWN_AS)


def _coloured(text: str) -> Markup:
    return _wrapped(text, _JSON_TOKEN, Markup('<span class="json-{group}">{text}</span>'))


def _quoted(message: str) -> Markup:
    """Counterfoil's own messages put commands between backticks."""
    return _wrapped(message, re.compile("`(?P<code>[^`]+)`"), Markup("<code>{text}</code>"))


def words_in(search: str) -> re.Pattern[str]:
    """What to mark for a search of the store, which finds a word in its other forms too."""
    stems = {_WORD_ENDING.sub("", word) for word in re.findall(r"[^\W_]{2,}", search.lower())[:20]}
    starts = "|".join(sorted(stems, key=len, reverse=True)) or "(?!)"
    return re.compile(rf"(?:{starts})[a-z]{{0,4}}(?![a-z])|{starts}", re.IGNORECASE)


def _sought(found: str | re.Pattern[str]) -> re.Pattern[str]:
    return re.compile(re.escape(found) or "(?!)", re.IGNORECASE) if isinstance(found, str) else found


def _marked(text: str, found: str | re.Pattern[str]) -> Markup:
    pattern = _sought(_readable(found) if isinstance(found, str) else found)
    return _wrapped(text, pattern, Markup("<mark>{text}</mark>"))


def _exact(text: str) -> Markup:
    """For a diff, where any character may be the change. Each one that cannot be seen is spelled out."""
    if text.replace("\t", "").isprintable():
        return escape(text)
    unseen = Markup('<span class="unseen">{}</span>')
    return Markup().join(c if c.isprintable() or c == "\t" else unseen.format(ascii(c)[1:-1]) for c in text)


def _around(text: str, found: str | re.Pattern[str], most: int) -> str:
    """On one line, from just before the first match."""
    match = _sought(found).search(text)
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


def _dollars(amount: float) -> str:
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def project_name(path: str) -> str:
    """A project's short name. A log from Windows has backslashes."""
    return PureWindowsPath(path).name or path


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
    "assignments": words.assignments,
    "brief": _brief,
    "clock": lambda moment: f"{moment.astimezone():%H:%M:%S}",
    "coloured": _coloured,
    "command": shlex.join,
    "commas": lambda number: f"{number:,.0f}",
    "counted": words.counted,
    "day": lambda moment: f"{(local := moment.astimezone()):%A}, {local.day} {local:%B %Y}",
    "dollars": _dollars,
    "duration": words.duration,
    "exact": _exact,
    "gist": lambda text, most: words.gist(_TERMINAL_CODES.sub("", text[: 8 * most]), most),
    "host": lambda name: HOSTS[name].title if name in HOSTS else name,
    "json": lambda value: words.as_json(value, indent=2),
    "linked": _linked,
    "marked": _marked,
    "moment": lambda moment: f"{moment.astimezone():%d %b %Y, %H:%M:%S}".lstrip("0"),
    "opening": _opening,
    "project": project_name,
    "prose": _prose,
    "quoted": _quoted,
    "size": _size,
    "tone": _tone,
    "words": words_in,
}


def render(template: str, /, **values: Any) -> str:
    return _environment.get_template(f"{template}.html").render(values)
