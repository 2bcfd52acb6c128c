// A back end that the library knows nothing of.

#include "support/reference_backend.hpp"

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include "support/fused_formulas.hpp"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace {

using namespace testing;

constexpr Reference reference;
static_assert(tk::Backend<Reference>);

/// Evaluates the tuple `formula(x)` on both back ends, and holds `explain` to what the reference was asked to do.
template <class T = float, class Formula>
void check_agrees_with_cpu(const Formula& formula) {
  for (const tk::Shape& shape : {tk::Shape{67, 130}, tk::Shape{3, 2}}) {
    CAPTURE(shape);
    const auto host = make<T>(noise(shape.numel()), shape);
    const auto lazy = formula(host.to(reference).transpose(0, 1));
    const tk::Explanation plan = tk::explain(lazy);
    const ReferenceCounts before = reference_counts;
    const auto results = tk::eval(lazy);
    const auto result_bytes = std::apply(
        [](const auto&... r) { return (0 + ... + (static_cast<std::size_t>(r.numel()) * sizeof(*r.data()))); },
        results);
    CHECK(reference_counts.kernels - before.kernels == plan.kernels);
    CHECK(reference_counts.allocated_bytes - before.allocated_bytes == result_bytes + plan.temporary_bytes);
    CHECK(reference_counts.live_bytes - before.live_bytes == result_bytes);

    const auto expected = tk::eval(formula(host.transpose(0, 1)));
    const auto compare = [&](const auto&... actual) {
      std::apply([&](const auto&... wanted) { (check_close(actual, values_of(wanted)), ...); }, expected);
    };
    std::apply(compare, results);
  }
}

TEST_CASE("a third back end runs maps, reductions and indexing", "[backend]") {
  check_agrees_with_cpu([](const auto& x) { return std::tuple{tk::sigmoid(x) * x[0], x > 0}; });
  check_agrees_with_cpu([](const auto& x) {
    return std::tuple{tk::sum(x), tk::var(x, 0), tk::argmax(x, 1), tk::argmax(x), tk::sum(x.narrow(0, 0, 0), 0)};
  });
  check_agrees_with_cpu([](const auto& x) { return std::tuple{formulas::softmax(x), formulas::softmax(x, 0)}; });
  check_agrees_with_cpu<tk::half>([](const auto& x) { return std::tuple{x / 3 - tk::mean(x, 0), tk::mean(x, 1)}; });
  check_agrees_with_cpu([](const auto& x) {
    return std::tuple{tk::gather(x, 1, tk::argmax(x, 1, tk::keepdim)), tk::cat({x, x.flip(0)}, 1),
                      tk::rand<float>(x.shape(), {.seed = 1}, x.backend())};
  });
}

TEST_CASE("a third back end gets gradients", "[backend]") {
  check_agrees_with_cpu([](const auto& x) {
    const auto loss = [](const auto& v) { return tk::mean(tk::square(v - tk::sum(v, 1, tk::keepdim))); };
    return std::tuple{loss(x), tk::grad(loss, x)};
  });
}

TEST_CASE("a third back end gets aliasing right, with a temporary only if it must", "[backend]") {
  const auto a = tk::arange<float>(1, 10, reference).view({3, 3});
  const auto bytes_for = [](const auto& write) {
    const std::size_t before = reference_counts.allocated_bytes;
    write();
    return reference_counts.allocated_bytes - before;
  };
  CHECK(bytes_for([&] { a += a.transpose(0, 1); }) == 9 * sizeof(float));
  check_equal(a, {2, 6, 10, 6, 10, 14, 10, 14, 18});
  CHECK(bytes_for([&] { a.select(1, 0) += a.select(1, 2); }) == 0);
  check_equal(a, {12, 6, 10, 20, 10, 14, 28, 14, 18});
  CHECK(bytes_for([&] { a -= tk::amin(a, 0); }) == 3 * sizeof(float));
  check_equal(a, {0, 0, 0, 8, 4, 4, 16, 8, 8});
  // One stage at a time, a swap needs room for one side.
  CHECK(bytes_for([&] { tk::assign(tk::tie(a[0], a[2]), a[2], a[0]); }) == 3 * sizeof(float));
  check_equal(a, {16, 8, 8, 8, 4, 4, 0, 0, 0});
}

TEST_CASE("a third back end moves tensors, reports errors and frees its memory", "[backend]") {
  const std::size_t live = reference_counts.live_bytes;
  {
    const auto x = tk::tensor<float>({{1, 2}, {3, 4}}, reference);
    CHECK(x.to(reference).data() == x.data());
    const auto other = x.transpose(0, 1).to(Reference{1});
    check_equal(other.to(tk::Cpu{}), {1, 3, 2, 4});
    tk::copy(x.select(1, 0), other[1]);
    tk::copy(x[0], make({7}));
    check_equal(x, {7, 7, 4, 4});

    check_thrown([&] { x + other; },
                 "ValueError: add: the tensors are on different devices, reference:0 and reference:1");
    check_thrown([&] { x.assign(other); },
                 "ValueError: assign: the tensors are on different devices, reference:0 and reference:1");
    check_thrown([&] { tk::eval(x, other); },
                 "ValueError: eval: the tensors are on different devices, reference:0 and reference:1");
    check_thrown([&] { tk::explain(x, other); },
                 "ValueError: explain: the tensors are on different devices, reference:0 and reference:1");
    check_thrown([&] { tk::eval(tk::gather(x, 0, tk::tensor<int>({{0, 2}}, reference))); },
                 "IndexError: gather: index 2 is out of range for size 2");
  }
  CHECK(reference_counts.live_bytes == live);
}

}  // namespace
