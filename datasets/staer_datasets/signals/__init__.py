"""Signals: sound, a sensor's channels, and spikes on a line, from their files to samples."""
