"""Reading, sampling and preparing images. Imports no Caffe."""
