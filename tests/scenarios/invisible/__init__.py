"""A program behaves with the preload as it does without."""
