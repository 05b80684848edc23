"""Judging a bundle's detector by its figures on a stream of the watcher's test data."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from staer_datasets import DataError, Split
from staer_datasets.load import Source
from staer_datasets.preprocessing import SignalInput
from staer_datasets.settings import ReadingSettings
from staer_datasets.streams import LongRecording, load_test_streams, play_clips
from staer_export import Bundle

from ..backends.integer.runtime import IntegerRuntime
from ..detect.detector import StreamDetector, stream_input
from ..detect.evaluate import score_detector
from ..runtime import Runtime
from ..targets import is_slow

Recalls = dict[str, float | None]  # percentages, by class


@dataclass(frozen=True)
class Streams:
    recordings: list[LongRecording]
    noise: float | None
    is_timed: bool  # a sensor's rows have no true times without a rate

    def score(self, bundle: Bundle, runtime: Runtime) -> dict[str, Any]:
        """The figures of a log entry's `stream`."""
        runtime = IntegerRuntime(bundle.integer_graph) if is_slow(runtime.name) else runtime
        scores = score_detector(StreamDetector(runtime, bundle), self.recordings)
        return {
            "runtime": scores.runtime,
            "noise": self.noise,
            "events": scores.events,
            "recall": scores.recall,
            "per_class": scores.per_class,
            "false_alarms": scores.false_alarms,
            "false_alarms_per_hour": scores.false_alarms_per_hour if self.is_timed else None,
            "latency_ms": scores.latency_ms if self.is_timed else None,
        }

    def drop(self, before: Recalls, after: Recalls, forgotten: Collection[str]) -> float | None:
        """The points of recall lost on the events of the classes in `before`."""
        counts = Counter(span.label for each in self.recordings for span in each.truth or ())
        lost = [
            (counts[label], recall - (after.get(label) or 0))
            for label, recall in before.items()
            if recall is not None and label not in forgotten
        ]
        events = sum(count for count, _ in lost)
        return sum(count * points for count, points in lost) / events if events else None


def load_streams(
    bundle: Bundle,
    clips: Split,
    data: Source,
    reading: ReadingSettings,
    noise: float | None = None,
) -> Streams | None:
    """The labelled long recordings in `data`, or else its `clips` played. None for frames."""
    how = stream_input(bundle)
    recordings = load_test_streams(data, how, reading)
    if recordings is None:
        if not clips.is_playable:
            return None
        recordings = [play_clips(clips, how, noise=noise, reading=reading)]
    elif noise is not None:
        raise DataError(
            f"{data}: holds long recordings, which are scored as they are. Leave out `noise`, or "
            "give clips."
        )
    lacks_rate = isinstance(how, SignalInput) and not (how.front_end.rate or reading.rate)
    return Streams(recordings, noise, not lacks_rate)
