#pragma once

// Matrix products on the CPU, as one call of CBLAS's GEMM for each matrix of a batch. The BLAS does its own threading.
// A matrix's `pitch` is what BLAS calls its leading dimension.

#include <algorithm>
#include <cstdint>
#include <type_traits>

#if __has_include(<cblas.h>)
#include <cblas.h>
#endif

#include <tensorkit/backend/product.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/error.hpp>

namespace tensorkit::detail {
namespace cpu {

/// Computes c = a b, or c += a b if `accumulates`. A leading dimension is used only if the matrix has a second row or
/// column to reach.
template <class T>
void call_gemm(const MatrixProduct& part, const T* a, const T* b, T* c, int c_pitch, bool accumulates) {
#if __has_include(<cblas.h>)
  const auto call = [&](auto gemm) {
    const auto form = [](const Matrices& m) { return m.is_transposed != 0 ? CblasTrans : CblasNoTrans; };
    gemm(CblasRowMajor, form(part.a), form(part.b), static_cast<int>(part.rows), static_cast<int>(part.columns),
         static_cast<int>(part.depth), 1, a, static_cast<int>(part.a.pitch), b, static_cast<int>(part.b.pitch),
         accumulates ? 1 : 0, c, c_pitch);
  };
  if constexpr (std::is_same_v<T, float>) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
#else
  static_assert(never<T>, "matmul on the CPU needs cblas.h: install a BLAS, such as OpenBLAS, and link it");
#endif
}

}  // namespace cpu

/// CBLAS takes its sizes as `int`. So a product is cut into blocks of at most `limit` in each dimension, and a matrix
/// whose leading dimension is above that limit is passed one row or column at a time.
template <class T>
void multiply_matrices(const Cpu& /*cpu*/, const MatrixProduct& product, const T* a, const T* b, void* result,
                       int /*result_size*/, std::int64_t limit = std::int64_t{1} << 30) {
  using std::int64_t;
  int64_t block_rows = product.columns > limit ? 1 : limit;
  int64_t block_columns = limit;
  int64_t block_depth = limit;
  if (product.a.pitch > limit) (product.a.is_transposed != 0 ? block_depth : block_rows) = 1;
  if (product.b.pitch > limit) (product.b.is_transposed != 0 ? block_columns : block_depth) = 1;
  MatrixProduct part = product;
  part.a.pitch = min(part.a.pitch, limit);
  part.b.pitch = min(part.b.pitch, limit);
  product.for_each_in_batch(0, [&](int64_t from_a, int64_t from_b, int64_t to) {
    T* const c = static_cast<T*>(result) + to;
    if (product.depth == 0) std::fill_n(c, product.rows * product.columns, T{0});
    for (int64_t i = 0; i < product.rows; i += block_rows) {
      for (int64_t j = 0; j < product.columns; j += block_columns) {
        for (int64_t k = 0; k < product.depth; k += block_depth) {
          part.rows = min(block_rows, product.rows - i);
          part.columns = min(block_columns, product.columns - j);
          part.depth = min(block_depth, product.depth - k);
          cpu::call_gemm(part, a + from_a + product.a.offset(i, k), b + from_b + product.b.offset(k, j),
                         c + i * product.columns + j, static_cast<int>(min(product.columns, limit)), k > 0);
        }
      }
    }
  });
}

}  // namespace tensorkit::detail
