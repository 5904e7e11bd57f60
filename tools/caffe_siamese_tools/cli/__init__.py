"""The command line: parsing, printing, signals and exit statuses."""

from caffe_siamese_tools.cli.parser import main

__all__ = ["main"]
