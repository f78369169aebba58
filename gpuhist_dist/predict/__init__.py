"""Predictions and explanations from raw rows, on either back end."""
