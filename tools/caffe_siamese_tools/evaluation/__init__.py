"""How good embeddings are: verification, retrieval and thresholds."""
