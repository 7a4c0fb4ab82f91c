"""Installing the engine, for the plugin and for tasks.py. It needs only the standard library."""
