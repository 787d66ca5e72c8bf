"""The allocator of a process that handles one large message after another."""

from counterfoil.limits import MIB


def keep_freed_memory() -> None:
    """glibc reuses blocks up to the largest yet freed. Else each large message maps fresh pages."""
    bytes(16 * MIB)
