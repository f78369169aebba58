"""Gradients and links of the regression and classification objectives."""
