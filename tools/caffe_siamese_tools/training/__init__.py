"""Training a run: the session around it, the worker processes, and in each the solver, validation and snapshots."""
