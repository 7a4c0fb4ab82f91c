"""From pixel outlines to smooth lines and straight walls."""
