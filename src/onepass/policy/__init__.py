"""Decides what pays in a fused function."""
