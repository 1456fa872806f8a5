"""Writes a packed model as a whole checkpoint, in a layout that other tools read."""
