"""Score the bundles that are new since last time: python evaluate_on_device.py BUNDLES DATA

It needs only the base install. For a service that waits for more, use `watcher.follow()`.
"""

import sys

import staer_neuro as staer

bundles, data = sys.argv[1:]
watcher = staer.watch(bundles, data, "integer", max_drop=30)
for entry in watcher.look():
    print(entry["bundle"], entry["status"], entry.get("reason") or entry["per_task"])
