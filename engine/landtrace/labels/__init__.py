"""What is known to be where: labels and maps in any form, read onto any grid.

Assessment and training both read them through this package.
"""
