"""The training loop and what it works with: the memory, selection, augmentation and heads."""
