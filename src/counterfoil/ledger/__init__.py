"""Events, and the calls that they record."""
