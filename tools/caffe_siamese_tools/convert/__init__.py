"""Rewriting a net made for a DeepID2 fork so that it runs on stock Caffe."""
