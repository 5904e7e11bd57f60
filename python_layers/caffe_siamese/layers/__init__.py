"""One layer a file. A layer checks its blobs and hands their arrays to `maths` or `data`."""
