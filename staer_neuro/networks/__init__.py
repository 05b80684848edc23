"""Networks in torch: the built-in architectures, traced modules, and the executor of both."""
