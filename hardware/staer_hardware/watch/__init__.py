"""Checking each bundle that arrives on a device."""

from .streams import load_streams
from .watcher import Watcher, peak_memory_mb

__all__ = ["Watcher", "load_streams", "peak_memory_mb"]
