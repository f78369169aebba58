"""From the arrays and frames that users hold to a shard."""
