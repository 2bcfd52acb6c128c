// The matrix product and its gradients against plain loops.

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <tensorkit/matmul.hpp>

#include "support/plain_array.hpp"
#include "support/testing.hpp"
#include "support/thrown.hpp"
#if defined(__CUDACC__)
#include "support/cuda_tools.cuh"
#endif

namespace {

using namespace testing;
using std::int64_t;

/// Calls `visit` with the flat positions in a, b and the result of each term, for operands of rank 4.
template <class Visit>
void for_each_term(const tk::Shape& a, const tk::Shape& b, const Visit& visit) {
  std::size_t at = 0;
  const auto matrix = [](const tk::Shape& shape, int64_t p, int64_t q) {
    return p % shape[0] * shape[1] + q % shape[1];
  };
  for (int64_t p = 0; p < (a[0] == 1 ? b[0] : a[0]); ++p) {
    for (int64_t q = 0; q < (a[1] == 1 ? b[1] : a[1]); ++q) {
      for (int64_t cell = 0; cell < a[2] * b[3]; ++cell, ++at) {
        for (int64_t k = 0; k < a[3]; ++k) {
          visit(static_cast<std::size_t>((matrix(a, p, q) * a[2] + cell / b[3]) * a[3] + k),
                static_cast<std::size_t>((matrix(b, p, q) * b[2] + k) * b[3] + cell % b[3]), at);
        }
      }
    }
  }
}

/// The same values: contiguous, transposed, with padded rows, or flipped, which BLAS cannot read.
template <class T>
Tensor<T> laid_out(const PlainArray& array, int layout) {
  tk::Shape shape = array.shape;
  if (layout == 1) std::swap(shape[2], shape[3]);
  if (layout == 2) shape[3] += 3;
  const auto whole = tk::zeros<T>(shape, backend);
  const auto view = layout == 1   ? whole.transpose(2, 3)
                    : layout == 3 ? whole.flip({1, 2})
                                  : whole.slice(3, shape[3] - array.shape[3]);
  view.assign(array.tensor<T>());
  return view;
}

template <class T>
void check_products() {
  const std::vector<std::pair<tk::Shape, tk::Shape>> shapes = {
      {{1, 1, 33, 70}, {1, 1, 70, 17}},
      {{2, 3, 4, 5}, {2, 3, 5, 6}},
      {{2, 1, 4, 5}, {1, 3, 5, 2}},
      {{2, 3, 1, 8}, {1, 1, 8, 1}},
      {{1, 2, 3, 1}, {2, 1, 1, 4}},
      {{1, 2, 3, 0}, {1, 1, 0, 4}},
      {{1, 0, 3, 2}, {1, 1, 2, 4}},
      {{1, 1, 3, 2}, {1, 1, 2, 0}},
      // The CPU gives BLAS only products of more rows and columns than those.
      {{2, 1, 6, 5}, {1, 3, 5, 7}},
      {{1, 2, 5, 1}, {2, 1, 1, 6}},
      {{1, 2, 5, 0}, {1, 1, 0, 6}},
      {{1, 0, 5, 2}, {1, 1, 2, 6}}};
  for (const auto& [a_shape, b_shape] : shapes) {
    const auto a = PlainArray::random(a_shape, 1), b = PlainArray::random(b_shape, 2);
    const tk::Shape shape{a_shape[0] == 1 ? b_shape[0] : a_shape[0], a_shape[1] == 1 ? b_shape[1] : a_shape[1],
                          a_shape[2], b_shape[3]};
    const auto dy = PlainArray::random(shape, 3);
    PlainArray y{shape, Values(dy.values.size())}, da{a_shape, Values(a.values.size())},
        db{b_shape, Values(b.values.size())};
    for_each_term(a_shape, b_shape, [&](std::size_t i, std::size_t j, std::size_t at) {
      y.values[at] += a.values[i] * b.values[j];
      da.values[i] += dy.values[at] * b.values[j];
      db.values[j] += dy.values[at] * a.values[i];
    });
    for (int layouts = 0; layouts < 16; ++layouts) {
      CAPTURE(a_shape, b_shape, layouts);
      const auto left = laid_out<T>(a, layouts % 4), right = laid_out<T>(b, layouts / 4);
      const auto product = [](const auto& u, const auto& v) { return tk::matmul(u, v); };
      const auto [value, to_a, to_b] = tk::eval(product(left, right), tk::vjp(product, dy.tensor<T>(), left, right));
      check_array(value, y, tolerance_of<T>);
      check_array(to_a, da, tolerance_of<T>);
      check_array(to_b, db, tolerance_of<T>);
    }
  }
}

TEST_CASE("matmul and its gradients are right for any batch and layout", "[matmul]") {
  check_products<float>();
  check_products<tk::bfloat16>();
}

TEST_CASE("matmul takes vectors, expressions and integers", "[matmul]") {
  const auto m = make<double>({1, 2, 3, 4, 5, 6}, {2, 3});
  check_array(tk::matmul(m, m[0]), {{2}, {14, 32}});
  check_array(tk::matmul(m.select(1, 0), m), {{3}, {17, 22, 27}});
  check_array(tk::matmul(m[0], m[1]), {{}, {32}});
  check_array(tk::matmul(m.view({2, 1, 3}), m.transpose(0, 1)), {{2, 1, 2}, {14, 32, 32, 77}});
  check_equal(tk::relu(tk::matmul(m - 3, m[0]) + 1), {0, 15});
  check_equal(tk::matmul(make<int>({1, 2, 3, 4}, {2, 2}), make<int>({1, -1})), {-1, -1});
  check_thrown([&] { tk::matmul(m, m); }, "ShapeError: matmul: shapes [2, 3] and [2, 3] cannot be multiplied");
  check_thrown([&] { tk::matmul(m[0][0], m); }, "ShapeError: matmul: shapes [] and [2, 3] cannot be multiplied");
}

TEST_CASE("matmul is lazy, copies no transposed view, and may overwrite its operands", "[matmul]") {
  const auto large = tk::ones<float>({6, 6}, backend);
  CHECK(tk::explain(tk::matmul(large.transpose(0, 1), large)).kernels == 1);
  CHECK(tk::explain(tk::matmul(large.transpose(0, 1), large)).temporary_bytes == 0);
  CHECK(tk::explain(tk::matmul(large.flip(0), large)).temporary_bytes == 36 * sizeof(float));
  large.transpose(0, 1).assign(tk::matmul(large, large));
  check_equal(large, Values(36, 6));
  const auto m = make<float>({1, 2, 3, 4}, {2, 2});
  const auto gram = tk::matmul(m.transpose(0, 1), m);
  m.assign(gram);
  check_equal(m, {10, 14, 14, 20});
  check_equal(tk::live(gram), {296, 420, 420, 596});
  const auto out = tk::zeros_like(m);
  out.transpose(0, 1).assign(tk::matmul(m, make<float>({0, 1, 0, 0}, {2, 2})));
  check_equal(out, {0, 0, 10, 14});
}

#if defined(__CUDACC__)
TEST_CASE("matmul rounds to TF32 only if asked to", "[matmul]") {
  const auto x = tk::full<float>({256, 256}, 1 + 0x1p-14, backend), ones = tk::ones<float>({256, 256}, backend);
  CHECK(tk::matmul(x, ones)[3][5].item() == 256 + 0x1p-6F);
  // cuBLAS may still choose not to.
  check_close(tk::matmul(x, ones, {.allow_tf32 = true})[3][5], {256}, {.absolute = 0x1p-6});
}

TEST_CASE("matmul can be captured in a graph", "[matmul]") {
  const auto x = make<float>({1, 1, 0, 1}, {2, 2});
  tk::synchronize(backend);
  const Stream stream;
  Graph graph(stream, [&] { x.assign(tk::matmul(x, x)); });
  graph.replay();
  graph.replay();
  check_equal(x, {1, 4, 0, 1});
}

TEST_CASE("matmul takes its scratch memory from an allocator that aligns to 16 bytes only", "[matmul]") {
  const tk::AllocatorGuard guard{
      {.allocate = [](std::size_t bytes, int /*device*/, cudaStream_t stream) -> void* {
         std::byte* data = nullptr;
         require_success(cudaMallocAsync(&data, bytes + 16, stream));
         return data + 16;
       },
       .deallocate = [](void* data, std::size_t /*bytes*/, int /*device*/,
                        cudaStream_t stream) { cudaFreeAsync(static_cast<std::byte*>(data) - 16, stream); }}};
  // So long a sum is split, and its parts go to the scratch memory.
  const auto a = tk::ones<float>({16, 65536}, backend), b = tk::ones<float>({65536, 16}, backend);
  CHECK(tk::matmul(a, b)[3][5].item() == 65536);
}
#else
TEST_CASE("a product of few rows reads narrow weights where they lie", "[matmul]") {
  const auto x = make<float>({1, 2, 3, 4}, {2, 2});
  const auto weights = make<std::int8_t>({1, -1, 0, 2, 5, 1, 1, -3, 0, 7}, {2, 5});
  const auto product = tk::matmul(x, weights * 0.5F);
  check_equal(product, {1.5, 0.5, -3, 1, 9.5, 3.5, 0.5, -6, 3, 21.5});
  CHECK(tk::explain(product).temporary_bytes == 0);
  CHECK(tk::explain(tk::matmul(x, tk::eval(tk::cast<tk::bfloat16>(weights)))).temporary_bytes == 0);
}

TEST_CASE("a product that is too large for CBLAS goes in blocks", "[matmul]") {
  const auto a = PlainArray::random({1, 1, 7, 9}, 1), b = PlainArray::random({1, 1, 9, 5}, 2);
  Values expected(35);
  for_each_term(a.shape, b.shape,
                [&](std::size_t i, std::size_t j, std::size_t at) { expected[at] += a.values[i] * b.values[j]; });
  for (int layouts = 0; layouts < 9; ++layouts) {
    for (const int64_t limit : {2, 6, 8}) {
      CAPTURE(layouts, limit);
      const auto left = laid_out<double>(a, layouts % 3), right = laid_out<double>(b, layouts / 3);
      const auto matrices = [](const auto& x) { return tk::detail::Matrices::of(x.shape(), x.strides()).value(); };
      Values actual(35, testing::nan);
      tk::detail::multiply_matrices(backend, {7, 5, 9, 0, matrices(left), matrices(right)}, left.data(), right.data(),
                                    actual.data(), 8, limit);
      check_values(actual, expected);
    }
  }
}
#endif

}  // namespace
