"""Langevin chains on the members' disagreement."""
