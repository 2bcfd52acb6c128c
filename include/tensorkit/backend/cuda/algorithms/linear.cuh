#pragma once

// A matrix product plus a bias through cuBLASLt, whose kernels add the bias as they store. That saves a pass over the
// result, or in decoding a launch.

#include <cstddef>
#include <cstdint>

#include <cublasLt.h>

#include <tensorkit/backend/cuda/algorithms/blas.cuh>
#include <tensorkit/backend/product.hpp>

namespace tensorkit::detail::cuda {

/// cuBLAS is column-major, so a matrix is described as its transpose.
template <class T>
cublasLtMatrixLayoutOpaque_t transposed_layout(std::int64_t rows, std::int64_t columns, const Matrices& matrices) {
  const auto fast = static_cast<std::uint64_t>(matrices.is_transposed != 0 ? rows : columns);
  const auto slow = static_cast<std::uint64_t>(matrices.is_transposed != 0 ? columns : rows);
  cublasLtMatrixLayoutOpaque_t layout{};
  check(cublasLtMatrixLayoutInit(&layout, blas_type<T>, fast, slow, matrices.pitch), "describing a matrix");
  return layout;
}

/// The greatest power of two, up to 256, that divides an address.
inline std::uint32_t address_alignment(std::uintptr_t address) {
  const std::uintptr_t bits = address | 256U;
  return static_cast<std::uint32_t>(bits & -bits);
}

/// Computes one matrix `a b + bias`, of which no extent is 0. The bias is contiguous, and is added to each row.
template <class T>
void multiply_and_add_bias(const Cuda& gpu, const MatrixProduct& product, const T* a, const T* b, const T* bias,
                           T* result) {
  using V = Compute<T>;
  const DeviceScope scope(gpu.device);
  const BlasHandle blas(gpu.device);
  // A cuBLAS handle holds one of cuBLASLt, and may stand for it.
  auto* const handle = reinterpret_cast<cublasLtHandle_t>(static_cast<cublasHandle_t>(blas));

  cublasLtMatmulDescOpaque_t operation{};
  check(cublasLtMatmulDescInit(&operation, precision_of<T>(product), blas_type<V>), "describing a product");
  const auto set = [&](cublasLtMatmulDescAttributes_t name, const auto& value) {
    check(cublasLtMatmulDescSetAttribute(&operation, name, &value, sizeof(value)), "describing a product");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, form_of(product.b));
  set(CUBLASLT_MATMUL_DESC_TRANSB, form_of(product.a));
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  auto left = transposed_layout<T>(product.depth, product.columns, product.b);
  auto right = transposed_layout<T>(product.rows, product.depth, product.a);
  auto out = transposed_layout<T>(product.rows, product.columns, {.pitch = product.columns});

  cublasLtMatmulPreferenceOpaque_t preference{};
  check(cublasLtMatmulPreferenceInit(&preference), "choosing a kernel");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, const auto& value) {
    check(cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof(value)), "choosing a kernel");
  };
  const auto bits = [](const T* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); };
  constexpr auto workspace_bytes = static_cast<std::size_t>(tuning::blas_workspace_bytes);
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, address_alignment(bits(b)));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, address_alignment(bits(a)));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, address_alignment(bits(result)));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, address_alignment(bits(result) | bits(bias)));
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(handle, &operation, &left, &right, &out, &out, &preference, 1, &choice, &found),
        "choosing a kernel");
  check(found == 1 ? choice.state : CUBLAS_STATUS_NOT_SUPPORTED, "choosing a kernel");

  const LibraryWorkspace workspace(gpu.device, static_cast<std::int64_t>(choice.workspaceSize));
  const V one = 1;
  const V zero = 0;
  check(cublasLtMatmul(handle, &operation, &one, b, &left, a, &right, &zero, result, &out, result, &out, &choice.algo,
                       workspace.data(), choice.workspaceSize, current_stream()),
        "multiplying matrices");
}

}  // namespace tensorkit::detail::cuda
