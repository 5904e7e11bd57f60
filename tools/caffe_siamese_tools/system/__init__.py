"""What the rest needs of the machine: pycaffe, devices, files and processes."""
