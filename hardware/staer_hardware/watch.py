"""Watches a folder on a device: checks and scores each new bundle, and names the last good one."""

import hashlib
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from staer_datasets import DataError, Split
from staer_export import Bundle, BundleError, ExportError, open_bundle
from staer_export.bundle import bundles_in
from staer_export.bundle.manifest import MANIFEST, read_manifest
from staer_export.errors import IncompleteBundleError
from staer_export.formats import Format, write_json

from .evaluate import accuracies, hits_of, known_samples, percent, task_members
from .runtime import NonFiniteLogits, Runtime
from .self_check import passes_self_check
from .targets import is_slow

_TIMED_SAMPLES = 15  # the latency is the median over this many samples
_START = b'{"format"'  # every line of the log starts with this
_LOG = Format(1)
_POINTER = Format(1)

Entry = dict[str, Any]  # one line of the log


class WatchLog:
    """A line of JSON for each verdict. The watcher remembers nothing else across restarts."""

    def __init__(self, path: Path) -> None:
        self.path, self.pointer = path, path.with_suffix(".current.json")
        data = path.read_bytes() if path.exists() else b""
        self.entries: list[Entry] = []
        self._length = 0  # bytes in complete lines; the next entry overwrites what follows them
        lines = data.rstrip(b"\0").splitlines(keepends=True)
        for number, line in enumerate(lines, 1):
            if number == len(lines) and _is_torn(line, follows_entries=bool(self.entries)):
                break
            if line.strip():
                self.entries.append(self._parse(line, number))
            self._length += len(line)

    def _parse(self, line: bytes, number: int) -> Entry:
        entry = _json_in(line)
        if isinstance(entry, dict) and "format" in entry:
            _LOG.check(self.path, entry)
            if "is_current" in entry:
                return entry
        if self.entries:
            raise BundleError(f"{self.path}: line {number} is not an entry. Remove it.")
        raise BundleError(f"{self.path}: is not a watcher's log. Name another with --log.")

    @property
    def current(self) -> Entry | None:
        """The last good bundle's entry."""
        return next((entry for entry in reversed(self.entries) if entry["is_current"]), None)

    def status_of(self, bundle_hash: str) -> str:
        found = {entry["status"] for entry in self.entries if entry["hash"] == bundle_hash}
        return "accepted" if "accepted" in found else "rejected" if found else "missing"

    def append(self, entry: Entry) -> Entry:
        entry = {"format": _LOG.number, **entry}
        line = f"{json.dumps(entry)}\n".encode()
        with self.path.open("ab") as file:
            file.truncate(self._length)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._length += len(line)
        self.entries.append(entry)
        return entry

    def write_pointer(self) -> None:
        """Write the pointer file, which tells other programs which bundle to run."""
        if current := self.current:
            write_json(
                self.pointer, _POINTER, {key: current[key] for key in ("bundle", "path", "hash")}
            )


class Watcher:
    def __init__(
        self,
        folder: Path,
        log: Path,
        open_runtime: Callable[[Bundle], Runtime],
        load_test: Callable[[Bundle], Split],
        max_drop: float | None = None,
        samples: int | None = None,
    ) -> None:
        if (folder / MANIFEST).exists() or folder.is_file():
            raise BundleError(
                f"{folder}: can't be watched. Give the folder that bundles arrive in."
            )
        WatchLog(log)  # refuse a wrong file now, rather than when the first bundle arrives
        self.folder, self.log = folder, log
        self._open_runtime, self._load_test = open_runtime, load_test
        self._max_drop, self._samples = max_drop, samples
        self._seen: dict[Path, str] = {}
        self._tests: dict[str, tuple[Split, str]] = {}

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
        return entry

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
            if not passes_self_check(runtime, bundle):
                raise BundleError(f"{path}: fails its self-check on {runtime.name}.")
            entry |= self._score(bundle, runtime, log.current)
        except IncompleteBundleError:
            return None
        except (BundleError, ExportError, DataError, NonFiniteLogits) as error:
            if isinstance(error, DataError) and not self._tests:  # the test data is at fault
                raise
            return entry | {"reason": str(error)}
        if self._max_drop is not None and (entry["drop"] or 0) > self._max_drop:
            reason = f"It lost {entry['drop']:.2f} points, and the limit is {self._max_drop:g}."
            return entry | {"reason": reason}
        return entry | {"status": "accepted", "is_current": not _is_older(bundle, log.current)}

    def _score(self, bundle: Bundle, runtime: Runtime, current: Entry | None) -> Entry:
        """Measure accuracy and latency, and the `drop` on the samples that `current` knows."""
        test, fingerprint = self._test_for(bundle)
        split = known_samples(bundle, test, self._samples)
        started = time.perf_counter()
        hits = hits_of(runtime, bundle, split)
        latencies = [(time.perf_counter() - started) / len(split)]
        if not is_slow(runtime.name):
            latencies = [
                _seconds(runtime, sample)
                for sample in split.select(slice(_TIMED_SAMPLES)).batches(1)
            ]

        scoring, drop = f"{runtime.name} {fingerprint} {self._samples}", None
        if current and not _is_older(bundle, current):
            members = task_members(current["tasks"], current["domains"], test)
            earlier = test.select(np.any(members, axis=0))
            is_forgotten = np.isin(earlier.labels, bundle.manifest.history.forgotten)  # on purpose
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
        return {
            **accuracies(hits, runtime, bundle, split),
            **bundle.manifest.model_dump(include={"tasks", "domains"}),
            "ancestors": bundle.manifest.history.ancestors,
            "drop": drop,
            "scoring": scoring,
            "latency_ms": 1000 * statistics.median(latencies),
            "peak_memory_mb": peak_memory_mb(),
        }

    def _test_for(self, bundle: Bundle) -> tuple[Split, str]:
        key = json.dumps([bundle.manifest.input, bundle.manifest.split])
        if key not in self._tests:
            test = self._load_test(bundle)
            self._tests = {key: (test, test.fingerprint()[:16])}
        return self._tests[key]


def _is_older(bundle: Bundle, current: Entry | None) -> bool:
    """Whether the bundle precedes the current one. If so it is scored, but not made current."""
    # A bundle that `teach` made from the current one is newer, even if it has fewer classes.
    if not current or current["hash"] in bundle.manifest.history.ancestors:
        return False
    tasks, later = bundle.manifest.tasks, current["tasks"]
    knows_less = len(tasks) < len(later) and later[: len(tasks)] == tasks
    return knows_less or bundle.manifest.hash in current.get("ancestors", ())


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


def _is_torn(line: bytes, follows_entries: bool) -> bool:
    """Whether a kill or a power cut left this line incomplete. Unwritten bytes read as zeros."""
    if (entry := _json_in(line)) is not None:  # valid JSON, which may still lack its newline
        return isinstance(entry, dict) and "is_current" in entry and not line.endswith(b"\n")
    start = line.partition(b"\0")[0].rstrip()[: len(_START)]
    # Other files start with zeros too, and must not be written over.
    return _START.startswith(start) and (bool(start) or follows_entries)


def _json_in(line: bytes) -> Any:
    try:
        return json.loads(line.decode("utf-8-sig"))
    except ValueError:
        return None
