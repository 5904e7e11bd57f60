"""Other people's nets: reading their prototxt, taking a backbone from it, and converting a fork's dialect."""
