"""Coverage studies: their description, their execution and their stored results."""
