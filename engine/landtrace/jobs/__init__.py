"""The verbs of the command line and the Python API, one a file."""
