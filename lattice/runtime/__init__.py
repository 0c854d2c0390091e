"""What every sampler stands on: compilation, SIMD lanes, random streams, threads and files."""
