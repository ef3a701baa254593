"""Environment variables that a model process sets before it imports its numerical libraries."""

import os

# OpenMP's default spin count is 30 times as high. With it, a forward pass takes seconds if a
# loaded machine schedules two OpenMP threads on one core.
_OPENMP_SPIN_COUNT = "10000"


def configure_libraries() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("GOMP_SPINCOUNT", _OPENMP_SPIN_COUNT)
    # NumPy's idle BLAS threads would compete with PyTorch's threads for cores.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
