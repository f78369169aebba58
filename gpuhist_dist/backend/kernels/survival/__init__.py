"""Accelerated failure time and Cox models."""
