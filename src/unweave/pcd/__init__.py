"""Predictive Concept Decoders."""
