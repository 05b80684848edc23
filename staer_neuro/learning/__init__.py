"""The training loop and its parts: the replay memory, augmentation, gradients and heads."""
