"""Everything that talks to the daemon. Nothing here knows about layers or models."""
