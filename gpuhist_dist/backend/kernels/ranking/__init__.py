"""LambdaRank gradients, and scores by query."""
