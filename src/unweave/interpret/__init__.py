"""Making units readable. It knows units, and neither method."""
