"""The sizes at which weights take another route. Tests set them tiny, so that small models take every route."""

from onnxsim_guard.sizes import KIB, MIB

# From this size, a tensor's bytes are kept outside the protobuf.
LAZY_FROM = KIB
# New tensors stay in memory until they add up to this, and then go to a scratch file.
KEPT_IN_MEMORY = 4 * MIB
# From this size, a weight is kept from onnxsim unless a fusion needs its values.
LARGE_WEIGHT = 32 * KIB
# A model with no more than this in large weights goes to onnxsim with all of them.
SMALL_MODEL = 4 * MIB
# The large weights that one run of onnxsim gets.
BATCH = 16 * MIB
# onnxsim gets a graph in pieces if it has more initializers than the first, with bodies counted in. Each piece
# has about the second.
WHOLE_LOAD, PARTITION_LOAD = 6000, 500
