"""The watcher's log of verdicts, and the pointer to the last good bundle."""

import json
import os
from pathlib import Path
from typing import Any

from staer_export import BundleError
from staer_export.formats import Format, write_json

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
