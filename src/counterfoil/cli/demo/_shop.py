"""A made-up shop whose totals are a cent short: its code, its orders and its log."""

import random
from typing import Any

FILES = {
    "totals.py": '''"""What an order comes to, in cents."""

VAT = 0.19


def line_total(price_cents, quantity):
    return price_cents * quantity


def order_total(lines):
    net = sum(line_total(price, quantity) for price, quantity in lines)
    return int(net * (1 + VAT))
''',
    "test_totals.py": """from totals import order_total

for lines, expected in [([(1000, 1)], 1190), ([(1999, 1)], 2379), ([(150, 1)], 179)]:
    if order_total(lines) != expected:
        raise SystemExit(f"FAILED {lines}: expected {expected}, got {order_total(lines)}")
print("3 passed")
""",
    "README.md": "# Shop\n\nPrices are in cents, before VAT.\nVAT is 19%.\nTotals round half up.\n",
}
_GOODS = ("espresso cups", "linen apron", "olive oil", "bread knife", "tea towels", "pepper mill")


def orders() -> list[dict[str, Any]]:
    return [
        {"id": n, "total_cents": 900 + n * 7919 % 24_000, "status": "disputed" if n % 131 == 0 else "paid"}
        for n in range(1, 3_001)
    ]


def order(id: int) -> str:
    rng = random.Random(id)
    rows = (
        f"{n:>3}  {rng.choice(_GOODS):<14} sku {rng.randrange(10**6):06}  "
        f"{rng.randint(1, 4)} at {rng.randint(150, 9_000) / 100:>6.2f} EUR  from depot {rng.randint(1, 17)}"
        for n in range(1, rng.randint(50, 160))
    )
    return f"Order {id}, disputed: charged 0.01 less than invoiced.\n" + "\n".join(rows)


def payments_log() -> str:
    return "".join(
        f"ERROR order {n}: the charge is 1 cent below the invoice\n"
        if n % 131 == 0
        else f"INFO order {n}: charged {900 + n * 7919 % 24_000} cents in {n * 37 % 900} ms\n"
        for n in range(1, 20_001)
    )
