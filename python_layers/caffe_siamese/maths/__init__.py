"""Array maths behind the layers. Imports no Caffe."""
