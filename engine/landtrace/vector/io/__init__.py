"""Reading and writing vector files, and areas of interest."""
