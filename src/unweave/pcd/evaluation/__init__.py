"""A PCD's held-out figures, controls and audits."""
