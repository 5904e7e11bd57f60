"""One module per command, each with a `run(options)` that may return an exit status."""
