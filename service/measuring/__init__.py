"""Fair comparisons of two engines, for `inferd verify` and the benchmarks."""
