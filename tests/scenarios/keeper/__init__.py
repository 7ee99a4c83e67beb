"""The keeper is there when it is needed, and serves only those who may use the pool."""
