"""The demo's tabs."""
