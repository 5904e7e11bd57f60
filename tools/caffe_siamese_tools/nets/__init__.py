"""Nets as protobuf messages: backbones, layouts and solvers."""
