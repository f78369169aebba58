"""Terms and curves of the metrics."""
