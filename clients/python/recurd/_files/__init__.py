"""Keras's file formats, old and new, apart from the library whose models they hold."""
