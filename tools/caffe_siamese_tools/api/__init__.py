"""The Python API, of which the command line is a thin shell. The package itself exports it."""
