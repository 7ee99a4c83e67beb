"""The `weightpool` command does what its manual says."""
