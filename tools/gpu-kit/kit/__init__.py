"""The GPU kit: all that a first hour with a card should find out, in stages of a few minutes."""
