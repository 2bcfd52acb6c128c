// The target must give nvcc all that it gives the C++ compiler.

#include <tensorkit/tensorkit.hpp>

#if defined(__NVCC__) && !defined(_OPENMP)
#error "nvcc's host compiler did not get OpenMP"
#endif

tensorkit::Tensor<float, tensorkit::Cuda> doubled(const tensorkit::Tensor<float, tensorkit::Cuda>& x) { return 2 * x; }
