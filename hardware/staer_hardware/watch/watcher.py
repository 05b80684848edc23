"""Watches a folder on a device: checks and scores each new bundle, and names the last good one."""

import hashlib
import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from staer_datasets import DataError, Split
from staer_datasets.progress import log as messages
from staer_export import Bundle, BundleError, ExportError, open_bundle
from staer_export.bundle import bundles_in
from staer_export.bundle.manifest import MANIFEST, read_manifest
from staer_export.errors import IncompleteBundleError

from ..evaluate import accuracies, batches, hits_of, known_samples, percent, task_members
from ..runtime import NonFiniteLogits, Runtime
from ..self_check import passes_self_check
from ..targets import is_slow
from .log import Entry, WatchLog
from .streams import Recalls, Streams

_TIMED_SAMPLES = 15  # the latency is the median over this many samples


class _Test(NamedTuple):
    split: Split
    fingerprint: str
    streams: Streams | None  # only for a bundle with a detector, and for data that has times


class Watcher:
    def __init__(
        self,
        folder: Path,
        log: Path,
        open_runtime: Callable[[Bundle], Runtime],
        load_test: Callable[[Bundle], Split],
        max_drop: float | None = None,
        samples: int | None = None,
        load_streams: Callable[[Bundle, Split], Streams | None] = lambda bundle, clips: None,
        max_false_alarms: float | None = None,
        installs: bool = False,
    ) -> None:
        """With `installs`, the runtime has a device, which is kept on the last good bundle."""
        if (folder / MANIFEST).exists() or folder.is_file():
            raise BundleError(
                f"{folder}: can't be watched. Give the folder that bundles arrive in."
            )
        WatchLog(log)  # refuse a wrong file now, rather than when the first bundle arrives
        self.folder, self.log = folder, log
        self._open_runtime, self._load_test = open_runtime, load_test
        self._max_drop, self._samples = max_drop, samples
        self._load_streams, self._max_false_alarms = load_streams, max_false_alarms
        self._seen: dict[Path, str] = {}
        self._tests: dict[str, _Test] = {}
        self._installs, self._has_installed = installs, False
        self._on_device: Runtime | None = None  # kept, so that the device's port stays open

    def follow(self, interval: float = 2.0) -> Iterator[Entry]:
        """Keep checking the folder, every `interval` seconds, and yield each new log entry."""
        while True:
            yield from self.look()
            time.sleep(interval)

    def look(self) -> Iterator[Entry]:
        """Check the bundles that have arrived or changed, and yield their log entries."""
        for path in bundles_in(self.folder):
            # Files may vanish while a bundle is being copied. It is checked again next time.
            with suppress(FileNotFoundError):
                signature = _signature(path)
                if self._seen.get(path) != signature:
                    entry = self._judge_once(path, signature)
                    self._seen[path] = signature
                    if entry:
                        yield entry

    def _judge_once(self, path: Path, signature: str) -> Entry | None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.log.with_name(f".{self.log.name}.lock")):
            log, entry = WatchLog(self.log), None
            earlier = [each for each in log.entries if each["signature"] == signature]
            reasons = [each.get("reason", "") for each in earlier]
            # Retry an unscored bundle at each start: an upgrade may have made it readable.
            is_unscored = all("accuracy" not in each for each in earlier)
            verdict = self._judge(path, log) if is_unscored else None
            if _signature(path) != signature:  # it changed during the check, so try again later
                verdict = None
            if verdict and verdict.get("reason") not in reasons:
                stamp = datetime.now(UTC).isoformat(timespec="seconds")
                place = {"bundle": path.name, "path": str(path.resolve()), "signature": signature}
                entry = log.append({"time": stamp, **place, **verdict})
            log.write_pointer()
            if self._installs and log.current and (entry or not self._has_installed):
                self._install(log.current)
                self._has_installed = True
        return entry

    def _install(self, current: Entry) -> None:
        """Give the device the last good bundle, which a restart or another user may have undone."""
        try:
            bundle = open_bundle(current["path"])
            if bundle.manifest.hash != current["hash"]:
                raise BundleError(f"{bundle.path}: has changed since it was accepted.")
            runtime = self._on_device = self._open_runtime(bundle)
            assert runtime.connected_device
            if runtime.connected_device.is_installed:
                return
            if current["runtime"] != runtime.name and not passes_self_check(runtime, bundle):
                raise BundleError(f"{bundle.path}: fails its self-check on {runtime.name}.")
            version = runtime.connected_device.install()
            messages.info(f"The {runtime.name} now runs {current['bundle']}, as version {version}.")
        except (BundleError, ExportError) as error:
            messages.warning(f"The device keeps the weights that it has. {error}")

    def _judge(self, path: Path, log: WatchLog) -> Entry | None:
        """Return the bundle's log entry, or None if it is incomplete or was accepted before."""
        entry: Entry = {"status": "rejected", "is_current": False, "hash": None}
        try:
            manifest = read_manifest(path)
            entry["hash"] = manifest.hash
            entry["predecessor"] = manifest.previous and log.status_of(manifest.previous)
            bundle = open_bundle(path)
            if log.status_of(manifest.hash) == "accepted":
                return None
            runtime = self._open_runtime(bundle)
            self._on_device = runtime if self._installs else None
            if not passes_self_check(runtime, bundle):
                raise BundleError(f"{path}: fails its self-check on {runtime.name}.")
            entry |= self._score(bundle, runtime, log.current)
            entry |= self._score_stream(bundle, runtime, log.current, entry["scoring"])
        except IncompleteBundleError:
            return None
        except (BundleError, ExportError, DataError, NonFiniteLogits) as error:
            if isinstance(error, DataError) and not self._tests:  # the test data is at fault
                raise
            return entry | {"reason": str(error)}
        if reason := self._limit_broken(path, entry):
            return entry | {"reason": reason}
        return entry | {"status": "accepted", "is_current": not _is_older(bundle, log.current)}

    def _limit_broken(self, path: Path, entry: Entry) -> str | None:
        stream = entry.get("stream", {})
        for drop, unit in ((entry["drop"], "points"), (stream.get("drop"), "points of recall")):
            if self._max_drop is not None and (drop or 0) > self._max_drop:
                return f"It lost {drop:.2f} {unit}, and the limit is {self._max_drop:g}."
        if self._installs and self._max_drop is None and (entry.get("gain") or 0) < 0:
            return f"It is {-entry['gain']:.2f} points less accurate than the last good weights."
        if (limit := self._max_false_alarms) is None:
            return None
        if (rate := stream.get("false_alarms_per_hour")) is None:
            messages.warning(
                f"{path}: is not held to `max_false_alarms`. That needs a detector, and raw "
                "recordings that have pauses and a rate."
            )
        elif rate > limit:
            return f"It raised {rate:.2f} false alarms an hour, and the limit is {limit:g}."
        return None

    def _score(self, bundle: Bundle, runtime: Runtime, current: Entry | None) -> Entry:
        """Measure accuracy and latency, and the `drop` on the samples that `current` knows."""
        test, fingerprint, _ = self._test_for(bundle)
        split = known_samples(bundle, test, self._samples)
        hits, latency_ms = _timed_hits(runtime, bundle, split)
        scoring, drop, gain = f"{runtime.name} {fingerprint} {self._samples}", None, None
        if current and not _is_older(bundle, current):
            members = task_members(current["tasks"], current["domains"], test)
            earlier = test.select(np.any(members, axis=0))
            is_forgotten = np.isin(earlier.labels, bundle.manifest.history.forgotten)  # on purpose
            share = np.isin(split.rows, earlier.select(~is_forgotten).rows).mean()
            earlier = earlier.select(~is_forgotten).spread(self._samples)
            before = current["accuracy"]
            # Score the current bundle again if the classes, data or runtime have changed since.
            if len(earlier) and (is_forgotten.any() or current["scoring"] != scoring):
                with suppress(BundleError, ExportError):
                    good = open_bundle(current["path"])
                    before = percent(hits_of(self._open_runtime(good), good, earlier))
            known = np.isin(split.rows, earlier.rows)
            if len(earlier):
                same = (
                    hits[known]
                    if known.sum() == len(earlier)
                    else hits_of(runtime, bundle, earlier)
                )
                drop = before - percent(same)
                # The current bundle gets every sample of a new class wrong.
                gain = round(percent(hits) - before * float(share), 9)
        elif not current:
            drop, gain = _against_device(runtime, bundle, test, self._samples)
        return {
            **accuracies(hits, runtime, bundle, split),
            **bundle.manifest.model_dump(include={"tasks", "domains"}),
            "ancestors": bundle.manifest.history.ancestors,
            "drop": drop,
            "gain": gain,
            "scoring": scoring,
            "latency_ms": latency_ms,
            "peak_memory_mb": peak_memory_mb(),
        }

    def _score_stream(
        self, bundle: Bundle, runtime: Runtime, current: Entry | None, scoring: str
    ) -> Entry:
        """Measure the detector, and the `drop` in its recall on the classes of `current`."""
        if not (streams := self._test_for(bundle).streams):
            return {}
        scores, drop = streams.score(bundle, runtime), None
        if current and not _is_older(bundle, current):
            logged = current.get("stream", {})
            before = logged.get("per_class", {})
            if not logged or (current["scoring"], logged["noise"]) != (scoring, streams.noise):
                before = self._recalls_of(current) or before
            drop = streams.drop(before, scores["per_class"], bundle.manifest.history.forgotten)
        return {"stream": scores | {"drop": drop}}

    def _recalls_of(self, entry: Entry) -> Recalls | None:
        """Score an earlier bundle on today's stream, if it is still there and has a detector."""
        with suppress(BundleError, ExportError, DataError):
            good = open_bundle(entry["path"])
            if good.manifest.hash == entry["hash"] and (streams := self._test_for(good).streams):
                return streams.score(good, self._open_runtime(good))["per_class"]
        return None

    def _test_for(self, bundle: Bundle) -> _Test:
        detects = bundle.manifest.detector is not None
        key = json.dumps([bundle.manifest.input, bundle.manifest.split, detects])
        if key not in self._tests:
            test = self._load_test(bundle)
            streams = self._load_streams(bundle, test.spread(self._samples)) if detects else None
            self._tests = {key: _Test(test, test.fingerprint()[:16], streams)}
        return self._tests[key]


def _is_older(bundle: Bundle, current: Entry | None) -> bool:
    """Whether the bundle precedes the current one. If so it is scored, but not made current."""
    # A bundle that `teach` made from the current one is newer, even if it has fewer classes.
    if not current or current["hash"] in bundle.manifest.history.ancestors:
        return False
    tasks, later = bundle.manifest.tasks, current["tasks"]
    knows_less = len(tasks) < len(later) and later[: len(tasks)] == tasks
    return knows_less or bundle.manifest.hash in current.get("ancestors", ())


def _against_device(
    runtime: Runtime, bundle: Bundle, test: Split, samples: int | None
) -> tuple[float | None, float | None]:
    """A log entry's `drop` on the device's classes, and its `gain` on the classes of either."""
    device, manifest = runtime.connected_device, bundle.manifest
    if not device or device.is_installed:
        return None, None
    own = [name for name in device.own_classes() if name not in manifest.history.forgotten]
    split = test.select(np.isin(test.labels, [*own, *manifest.classes])).spread(samples)
    if not (known := np.isin(split.labels, own)).any():
        return None, None
    pending = batches(split, runtime.batch_size, "Scoring the device's own weights")
    before = np.array(device.own_answers(pending)) == split.labels
    after = hits_of(runtime, bundle, split)
    return percent(before[known]) - percent(after[known]), percent(after) - percent(before)


def _timed_hits(runtime: Runtime, bundle: Bundle, split: Split) -> tuple[np.ndarray, float | None]:
    """Whether each sample is classified correctly, and a sample's latency in milliseconds."""
    if runtime.connected_device:
        runtime.connected_device.latencies_ms.clear()  # the self-check's probes are not typical
    started = time.perf_counter()
    hits = hits_of(runtime, bundle, split)
    if runtime.connected_device:
        return hits, runtime.connected_device.latency_ms
    if is_slow(runtime.name):
        return hits, 1000 * (time.perf_counter() - started) / len(split)
    timed = split.select(slice(_TIMED_SAMPLES)).batches(1)
    return hits, 1000 * statistics.median(_seconds(runtime, sample) for sample in timed)


def _seconds(runtime: Runtime, sample: np.ndarray) -> float:
    started = time.perf_counter()
    runtime.run(sample)
    return time.perf_counter() - started


def _signature(path: Path) -> str:
    """Hash the files' metadata, to show any change, even if a copying tool restores the mtime."""
    stats = [(str(file.relative_to(path)), file.stat()) for file in sorted(path.rglob("*"))]
    listing = [path.name, *((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats)]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:16]


def peak_memory_mb() -> float | None:
    """Return the peak resident memory of this process in MiB, or None on other systems."""
    if sys.platform == "linux":  # where `getrusage` would count the parent's peak too
        found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        return int(found[1]) / 1024 if found else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return None
