"""Rules that fold scales, shifts and whole linear layers into the weights of a layer."""
