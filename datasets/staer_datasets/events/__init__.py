"""Event recordings: reading them in chunks, and binning them into frames."""
