"""Per-edge arithmetic, and the compiled loops over it. Kernels see arrays and numbers only."""
