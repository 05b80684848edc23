"""Scoring a run's detector after its last task, on its test clips played as one stream."""

from dataclasses import asdict
from typing import Any

from staer_datasets import Split
from staer_datasets.preprocessing import SignalInput
from staer_datasets.progress import log
from staer_datasets.streams import play_clips
from staer_export import Bundle
from staer_hardware import open_runtime
from staer_hardware.backends.integer import INTEGER
from staer_hardware.detect.detector import StreamDetector
from staer_hardware.detect.evaluate import score_detector

_CLIPS = 300


def stream_scores(bundle: Bundle, tests: list[Split], threads: int | None) -> dict[str, Any] | None:
    """The metrics' `stream`, or None if there is no detector or nothing to play.

    The samples that a run keeps of its earlier stages are only frames, and can't be played.
    """
    playable = [part for part in tests if len(part) and part.is_playable]
    if not (bundle.manifest.detector and playable):
        return None
    try:
        return _scores(bundle, Split.joined(playable).spread(_CLIPS), threads)
    except Exception as error:  # whatever stops the stream, the run's other scores still stand
        log.warning(f"The detector was not scored: {str(error) or repr(error)}")
        return None


def _scores(bundle: Bundle, clips: Split, threads: int | None) -> dict[str, Any]:
    detector = StreamDetector(open_runtime(INTEGER.name, bundle, threads), bundle)
    stream = play_clips(clips, detector.how)
    scores = asdict(score_detector(detector, [stream]))
    pause_hours = scores["hours"] - sum(span.length for span in stream.truth or ()) / 3600e6
    for point in scores["curve"]:
        point["false_alarms"] = round((point["false_alarms_per_hour"] or 0) * pause_hours)
    per_margin = detector.unit / len(detector.classes)
    scores |= {
        "classes": clips.classes,
        "pause_hours": pause_hours,
        "set_for_per_hour": detector.detector.false_alarms_per_hour,
        "calibration": [
            {"false_alarms_per_hour": rate, "threshold": margin * per_margin}
            for rate, margin in detector.detector.calibration
        ],
    }
    if isinstance(detector.how, SignalInput) and not detector.how.front_end.rate:
        _count_in_rows(scores)
    return scores


def _count_in_rows(scores: dict[str, Any]) -> None:
    """A model without a rate is played at a row a second, so none of its times is a true one."""
    latency, timeline = scores["latency_ms"], scores["timeline"]
    scores["pause_rows"] = round(scores["pause_hours"] * 3600)
    scores["latency_rows"] = latency and latency / 1000
    timed = "hours", "pause_hours", "false_alarms_per_hour", "unknown_per_hour", "latency_ms"
    scores |= dict.fromkeys(timed)
    for point in scores["curve"]:
        point["false_alarms_per_hour"] = None
    for span in (timeline, *timeline["truth"], *timeline["answers"]):
        span["start_row"], span["end_row"] = round(span.pop("start_s")), round(span.pop("end_s"))
