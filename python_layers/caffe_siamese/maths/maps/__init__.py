"""The maths of the stand-ins, on feature maps that have their channels last: N x H x W x C, in float32.

In that order a pixel's channels lie side by side, so every loop here works on a vector of them at a time, however
small the map. Kernels take flat arrays with tables of places in them, and check no bounds.
"""
