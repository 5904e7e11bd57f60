"""The `train` command: stepping the solver, validating, snapshots and workers."""
