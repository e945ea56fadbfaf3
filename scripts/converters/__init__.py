"""Running real converters on what the guard writes. `setup` installs them."""
