"""Detached jobs: a whole `fit` that the daemon runs by itself."""
