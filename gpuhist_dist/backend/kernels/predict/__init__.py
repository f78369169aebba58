"""Margins, leaf indices and SHAP values from a packed forest."""
