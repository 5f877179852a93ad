"""Settings for the test processes and for those that they start."""

import os

# The tests run on all cores, where BLAS's spinning threads would only slow each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Many tests start Python, which should not have to compile the checkout each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
