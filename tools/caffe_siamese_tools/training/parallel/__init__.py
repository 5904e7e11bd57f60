"""The processes that train: starting and watching them, and MPI between them."""
