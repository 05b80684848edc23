"""Sweeps: a grid of recipes and seeds, run on this machine or on a Ray cluster."""
