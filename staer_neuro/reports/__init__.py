"""One HTML page that shows runs and sweeps, and works offline."""
