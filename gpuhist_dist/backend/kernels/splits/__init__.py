"""Finding each node's best split."""
