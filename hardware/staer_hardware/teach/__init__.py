"""Learning without gradients: a linear discriminant on the frozen integer network's spikes."""
