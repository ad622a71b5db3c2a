"""Stored runs as people see them. Nothing here drives a run."""
