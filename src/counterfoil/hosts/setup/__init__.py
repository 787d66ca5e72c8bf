"""Putting Counterfoil into the hosts' settings, taking it out again, and finding out whether it works."""
