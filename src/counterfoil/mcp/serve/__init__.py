"""`serve`: Counterfoil's own file tools, as a server."""
