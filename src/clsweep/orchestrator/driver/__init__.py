"""Runs a sweep: what is left to do, who does it, and what the user sees meanwhile."""
