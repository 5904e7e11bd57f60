"""How good embeddings are: verification, retrieval and thresholds. Imports no Caffe."""
