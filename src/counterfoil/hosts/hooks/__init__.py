"""What Counterfoil does at a host's hooks. `core.Hooks` is the way in."""
