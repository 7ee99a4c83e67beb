"""Memory comes back when it is freed or needed, and a limit holds."""
