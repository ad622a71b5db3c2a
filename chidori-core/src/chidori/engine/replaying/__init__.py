"""Feeding a history to the code that made it, and saying where the two differ."""
