"""The two full-text engines. Each is given words with spaces between, and does its own stemming and ranking.

A word is letters and digits alone, so none can be taken for an engine's syntax.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from counterfoil.db.interface import Database

Term = Sequence[str]  # phrases, any one of which will do

LONGEST_WORD = 500  # PostgreSQL complains of one over 2 KB


class Engine(NamedTuple):
    """In `matches`, which takes the query, a row is `w`. The lower its `rank`, the better."""

    insert: str
    prepared: Callable[[str], str]
    matches: str
    rank: str
    phrase: Callable[[str], str]
    both: str
    either: str

    def query(self, terms: Sequence[Term], *, needs_all: bool) -> str:
        spelled = (f"({self.either.join(map(self.phrase, term))})" for term in terms)
        return (self.both if needs_all else self.either).join(spelled)


FTS5 = Engine(
    insert="INSERT INTO search_words (rowid, words) VALUES (?, ?)",
    prepared=lambda words: words,
    matches="search_words(?) w",
    rank="w.rank",
    phrase=lambda words: f'"{words}"',
    both=" AND ",
    either=" OR ",
)
TSVECTOR = Engine(
    insert="INSERT INTO search_words VALUES (?, to_tsvector('search_stems', ?))",
    prepared=lambda words: " ".join(word for word in words.split() if len(word) <= LONGEST_WORD),
    # Given all the words, `ts_rank` weighs only how near they are. Given any of them, it counts them.
    matches="""to_tsquery('search_stems', ?) q CROSS JOIN CAST(replace(q::text, '&', '|') AS tsquery) AS anyof
        JOIN search_words w ON w.words @@ q""",
    rank="-ts_rank(w.words, anyof)",
    phrase=lambda words: f"({' <-> '.join(words.split())})",
    both=" & ",
    either=" | ",
)


def engine_of(db: Database) -> Engine:
    return TSVECTOR if db.directory is None else FTS5
