"""Faster forms of what lies between the packed layers of a model that runs on the CPU."""
