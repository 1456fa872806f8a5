"""The parts of the CUDA benchmarks: timing, random layers, and the peers."""
