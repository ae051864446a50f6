#pragma once

/// Marks a function that the CPU's loops and the CUDA kernels share. It is always inlined, as the
/// rules for *.simd.cpp files require.
#ifdef __CUDACC__
#define FAIRMARGIN_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define FAIRMARGIN_HOST_DEVICE [[gnu::always_inline]] inline
#endif
