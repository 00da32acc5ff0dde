"""A decomposition's held-out figures."""
