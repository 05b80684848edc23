"""Speed and memory, as ratios to peers in one run. See benchmarks/README.md."""
