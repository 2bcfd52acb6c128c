#pragma once

// Matrix products through cuBLAS, on the current stream. Handles are pooled, because they are slow to create. The
// workspace comes from tensorkit's allocator for each call, so any handle can serve any stream.

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <type_traits>
#include <vector>

#include <cublas_v2.h>

#include <tensorkit/backend/cuda/runtime/plain_launch.cuh>
#include <tensorkit/backend/product.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>

namespace tensorkit::detail::cuda {

inline void check(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) fail<DeviceError>("cuBLAS", action, " failed: ", cublasGetStatusString(status));
}

/// Borrows a cuBLAS handle for the current device, since a handle serves one thread at a time. Handles are never
/// destroyed: that would wait for the device, perhaps after the runtime has shut down.
class BlasHandle {
 public:
  explicit BlasHandle(int device) : device_(device) {
    const std::lock_guard lock(shelf().mutex);
    std::vector<cublasHandle_t>& idle = shelf().idle[device];
    if (!idle.empty()) {
      handle_ = idle.back();
      idle.pop_back();
      return;
    }
    idle.reserve(++shelf().made);  // so that giving it back cannot throw
    const OutsideCapture outside;
    check(cublasCreate(&handle_), "starting");
    check(cublasSetMathMode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "setting the precision");
  }
  BlasHandle(const BlasHandle&) = delete;
  BlasHandle& operator=(const BlasHandle&) = delete;
  ~BlasHandle() {
    const std::lock_guard lock(shelf().mutex);
    shelf().idle.find(device_)->second.push_back(handle_);
  }

  operator cublasHandle_t() const { return handle_; }

 private:
  struct Shelf {
    std::mutex mutex;
    std::map<int, std::vector<cublasHandle_t>> idle;
    std::size_t made = 0;
  };

  static Shelf& shelf() {
    static auto* const shelf = new Shelf;
    return *shelf;
  }

  int device_;
  cublasHandle_t handle_ = nullptr;
};

template <class T>
inline constexpr cudaDataType blas_type = (std::is_same_v<T, half>)       ? CUDA_R_16F
                                          : (std::is_same_v<T, bfloat16>) ? CUDA_R_16BF
                                          : (std::is_same_v<T, float>)    ? CUDA_R_32F
                                                                          : CUDA_R_64F;

/// Multiplies batches of matrices. `result_size` says whether the result has type T or the wider type that T computes
/// in.
template <class T>
void multiply_matrices(const Cuda& gpu, const MatrixProduct& product, const T* a, const T* b, void* result,
                       int result_size) {
  using V = Compute<T>;
  const DeviceScope scope(gpu.device);
  const BlasHandle handle(gpu.device);
  // A separate workspace for each call keeps streams apart, and lets a graph capture the call. cuBLAS demands more
  // alignment for it than a CudaAllocator has to give.
  constexpr int alignment = 256;
  const DeviceArray<std::byte> scratch(gpu.device, tuning::blas_workspace_bytes + alignment);
  std::byte* const workspace = scratch.data() + -reinterpret_cast<std::uintptr_t>(scratch.data()) % alignment;
  check(cublasSetStream(handle, current_stream()), "choosing the stream");
  check(cublasSetWorkspace(handle, workspace, tuning::blas_workspace_bytes), "lending scratch memory");
  const bool takes_tf32 = std::is_same_v<T, float> && product.allows_tf32 != 0;
  const cublasComputeType_t precision = sizeof(V) == 8 ? CUBLAS_COMPUTE_64F
                                        : takes_tf32   ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                       : CUBLAS_COMPUTE_32F;
  const cudaDataType result_type = result_size == sizeof(T) ? blas_type<T> : blas_type<V>;
  const auto form = [](const Matrices& m) { return m.is_transposed != 0 ? CUBLAS_OP_T : CUBLAS_OP_N; };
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
    check(cublasGemmStridedBatchedEx_64(handle, form(product.b), form(product.a), product.columns, product.rows,
                                        product.depth, &one, b + from_b, blas_type<T>, product.b.pitch,
                                        product.b.batch_strides[0], a + from_a, blas_type<T>, product.a.pitch,
                                        product.a.batch_strides[0], &zero, c, result_type, product.columns, size,
                                        product.batch[0], precision, CUBLAS_GEMM_DEFAULT),
          "multiplying matrices");
  });
}

}  // namespace tensorkit::detail::cuda

namespace tensorkit::detail {

// The ops choose between this and the CPU's overload by the type of the back end.
using cuda::multiply_matrices;

}  // namespace tensorkit::detail
