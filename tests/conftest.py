import os

# The tests run in several processes, where the threads of BLAS and PyTorch would fight for cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
