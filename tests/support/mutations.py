"""Seeded damage to bytes and to plain values, for fuzzing."""

ODD_VALUES = (
    *(None, True, 0, -1, 1, 2, 7, 2**63 - 1, 1.5, float("nan"), "", "x", "\x00", "user", "assistant", "tool"),
    *([], {}, [None], [[]], [{}], [1, 0], {"type": []}, {"type": "text"}, {"type": "tool_result"}),
)


def mutated(value, chance):
    """A copy in which one part, at any depth, is dropped or replaced."""
    if not isinstance(value, dict | list) or not value or chance.random() < 0.08:
        return chance.choice(ODD_VALUES)
    copy = value.copy()
    at = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.15:
        del copy[at]
    else:
        copy[at] = mutated(value[at], chance)
    return copy


def damaged(data, chance):
    """The bytes with a few stretches lost, repeated or overwritten."""
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(data) + 1)
        end = start + chance.choice((0, 1, 1, 8, 200))
        patch = chance.choice(
            (b"", data[start:end] * 2, chance.randbytes(2), b"\n", b'"', b"{", b"]", b"\\ud800")
        )
        data = data[:start] + patch + data[end:]
    return data
