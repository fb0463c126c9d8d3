"""Python runs this at the start of each process that a test makes."""

import gc

# At the usual 700, collections take a tenth of the time of importing PyTorch and `transformers`.
gc.set_threshold(100_000)
