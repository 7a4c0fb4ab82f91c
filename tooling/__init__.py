"""What tasks.py does. It needs only the standard library."""
