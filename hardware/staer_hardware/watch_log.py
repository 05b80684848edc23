"""The watcher's log: a line of JSON for each verdict. It is the watcher's only memory."""

import json
import os
from pathlib import Path
from typing import Any

from staer_export import BundleError
from staer_export.files import FORMAT, check_format, write_json

Entry = dict[str, Any]


class WatchLog:
    def __init__(self, path: Path) -> None:
        self.path, self.pointer = path, path.with_suffix(".current.json")
        data = path.read_bytes() if path.exists() else b""
        # What follows the last newline was being written when the watcher was killed.
        *lines, torn = data.split(b"\n")
        self._length = len(data) - len(torn)
        try:
            self.entries: list[Entry] = [json.loads(line) for line in lines]
            if not b'{"format"'.startswith(torn[:9]):
                raise ValueError("its last line is not an entry")
        except ValueError as error:
            raise BundleError(
                f"{path}: is not a watcher's log. Name another with --log."
            ) from error
        for entry in self.entries:
            check_format(path, entry)

    @property
    def current(self) -> Entry | None:
        """The last good bundle's entry."""
        return next((entry for entry in reversed(self.entries) if entry["is_current"]), None)

    def status_of(self, bundle_hash: str) -> str:
        found = {entry["status"] for entry in self.entries if entry["hash"] == bundle_hash}
        return "accepted" if "accepted" in found else "rejected" if found else "missing"

    def append(self, entry: Entry) -> Entry:
        entry = {"format": FORMAT, **entry}
        line = f"{json.dumps(entry)}\n".encode()
        with self.path.open("ab") as file:
            file.truncate(self._length)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._length += len(line)
        self.entries.append(entry)
        return entry

    def point(self) -> None:
        """Write which bundle to use, for the programs that run it."""
        if current := self.current:
            write_json(self.pointer, {key: current[key] for key in ("bundle", "path", "hash")})
