"""Building and running the C library: on this computer, or on an emulated Cortex-M."""
