"""Ways to choose which samples the memory keeps. Each returns `{slot: position in the batch}`."""
