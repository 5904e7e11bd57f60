"""`report.html`: one self-contained page about a model on some data."""
