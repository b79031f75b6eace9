"""The GPU kit: all that a first hour with a GPU should find out, in stages of a few minutes."""
