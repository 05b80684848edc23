"""Long recordings for a detector: read from files, or made by playing clips with pauses."""

from .playing import noise_alone, play_clips
from .recordings import LongRecording, load_test_streams, open_recordings

__all__ = ["LongRecording", "load_test_streams", "noise_alone", "open_recordings", "play_clips"]
