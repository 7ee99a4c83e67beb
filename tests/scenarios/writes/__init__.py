"""A write to shared weights changes what the writer reads, and nothing that others read."""
