"""Runs Python code on tensors without values, and turns what it did into graphs for the daemon."""
