"""Gradient tapes, and the steps that they record."""
