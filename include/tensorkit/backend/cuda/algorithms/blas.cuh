#pragma once

// Matrix products through cuBLAS, on the current stream.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <cublas_v2.h>

#include <tensorkit/backend/cuda/algorithms/library.cuh>
#include <tensorkit/backend/product.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>

namespace tensorkit::detail::cuda {

inline void check(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) fail<DeviceError>("cuBLAS", action, " failed: ", cublasGetStatusString(status));
}

inline cublasHandle_t new_blas_handle() {
  cublasHandle_t handle = nullptr;
  check(cublasCreate(&handle), "starting");
  check(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "setting the precision");
  return handle;
}

using BlasHandle = PooledHandle<cublasHandle_t, &new_blas_handle>;

template <class T>
inline constexpr cudaDataType blas_type = (std::is_same_v<T, half>)       ? CUDA_R_16F
                                          : (std::is_same_v<T, bfloat16>) ? CUDA_R_16BF
                                          : (std::is_same_v<T, float>)    ? CUDA_R_32F
                                                                          : CUDA_R_64F;

template <class T>
cublasComputeType_t precision_of(const MatrixProduct& product) {
  const bool takes_tf32 = std::is_same_v<T, float> && product.allows_tf32 != 0;
  return sizeof(T) == 8 ? CUBLAS_COMPUTE_64F : takes_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

inline cublasOperation_t form_of(const Matrices& m) { return m.is_transposed != 0 ? CUBLAS_OP_T : CUBLAS_OP_N; }

/// Multiplies batches of matrices. `result_size` says whether the result has type T or the wider type that T computes
/// in.
template <class T>
void multiply_matrices(const Cuda& gpu, const MatrixProduct& product, const T* a, const T* b, void* result,
                       int result_size) {
  using V = Compute<T>;
  const DeviceScope scope(gpu.device);
  const BlasHandle handle(gpu.device);
  const LibraryWorkspace workspace(gpu.device, tuning::blas_workspace_bytes);
  check(cublasSetStream(handle, current_stream()), "choosing the stream");
  check(cublasSetWorkspace(handle, workspace.data(), tuning::blas_workspace_bytes), "lending scratch memory");
  const cudaDataType result_type = result_size == sizeof(T) ? blas_type<T> : blas_type<V>;
  const V one = 1;
  const V zero = 0;
  const std::int64_t size = product.rows * product.columns;
  product.for_each_in_batch(1, [&](std::int64_t from_a, std::int64_t from_b, std::int64_t to) {
    void* const c = static_cast<std::byte*>(result) + to * result_size;
    if (product.depth == 0) {
      return check(
          cudaMemsetAsync(c, 0, static_cast<std::size_t>(size * product.batch[0] * result_size), current_stream()),
          "clearing memory");
    }
    // cuBLAS is column-major, so it is asked for the transpose: b' a'.
    check(cublasGemmStridedBatchedEx_64(handle, form_of(product.b), form_of(product.a), product.columns, product.rows,
                                        product.depth, &one, b + from_b, blas_type<T>, product.b.pitch,
                                        product.b.batch_strides[0], a + from_a, blas_type<T>, product.a.pitch,
                                        product.a.batch_strides[0], &zero, c, result_type, product.columns, size,
                                        product.batch[0], precision_of<T>(product), CUBLAS_GEMM_DEFAULT),
          "multiplying matrices");
  });
}

}  // namespace tensorkit::detail::cuda

namespace tensorkit::detail {

// The ops choose between this and the CPU's overload by the type of the back end.
using cuda::multiply_matrices;

}  // namespace tensorkit::detail
