"""Ways to compute a layer's BN, shortcut and neurons. All give the spikes of `plain`."""
