// Gradients of index_select and gather.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <tuple>

#include "support/moved_elements.hpp"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace lookups_test {

using namespace testing;
using namespace testing::moved_elements;

/// Indices below `extent`. If they are skewed, half of them are the same.
Tensor<int64_t> indices(const Shape& shape, int64_t extent, bool is_skewed = false) {
  std::mt19937 random(static_cast<unsigned>(extent));
  Values values;
  for (int64_t i = 0; i < shape.numel(); ++i) {
    const int64_t uniform = static_cast<int64_t>(random()) % extent;
    values.push_back(static_cast<double>(is_skewed && random() % 2 == 0 ? extent / 2 : uniform));
  }
  return make<int64_t>(values, shape);
}

TEST_CASE("lookups have gradients for any length of rows, of the table and of the index", "[grad][lookups]") {
  struct Lookup {
    Shape table;
    int dim;
    int64_t count;
  };
  const Lookup lookups[] = {{{1}, 0, 3},         {{2}, 0, 70'001},   {{2, 2}, 0, 70'001}, {{300'000}, 0, 40'000},
                            {{256, 8}, 0, 5000}, {{40, 333}, 0, 33}, {{5, 2052}, 0, 300}, {{3, 9, 260}, 1, 6},
                            {{7, 50}, 1, 1025},  {{4, 3}, 0, 1},     {{4, 3}, 0, 0}};
  for (const Lookup& lookup : lookups) {
    for (const bool is_skewed : {false, true}) {
      CAPTURE(lookup.table, lookup.count, is_skewed);
      const auto index = indices({lookup.count}, lookup.table[lookup.dim], is_skewed);
      const auto selected = [&](const auto& v) { return tk::index_select(v, lookup.dim, index); };
      // The plan holds only the keys: the sum reads the cotangent and writes the output.
      CHECK(check_gradient(lookup.table, selected).temporary_bytes <= sizeof(int64_t) * index.to_vector().size());

      Shape shape = lookup.table;
      shape[lookup.dim] = lookup.count;
      const auto each = indices(shape, lookup.table[lookup.dim], is_skewed);
      check_gradient(lookup.table, [&](const auto& v) { return tk::gather(v, lookup.dim, each); });
    }
  }
}

TEST_CASE("lookups have gradients between any views", "[grad][lookups]") {
  for (unsigned seed = 0; seed < case_count(400); ++seed) {
    CAPTURE(seed);
    const Shape shapes[] = {{12}, {7, 9}, {4, 1, 6}, {3, 5, 8}};
    check_gradient(shapes[seed % 4], [=](const auto& v) {
      auto table = random_view(v, seed).unsqueeze(0);
      if (seed % 5 == 0 && table.size(-1) > 2) table = table.unfold(-1, 2, 1);
      const auto dim = static_cast<int>(seed / 4 % static_cast<unsigned>(table.dim()));
      auto rows = tk::index_select(table, dim, indices({1 + seed % 11}, table.size(dim)));
      if (seed % 7 == 0 && rows.size(-1) > 2) rows = rows.unfold(-1, 3, 1);
      if (seed % 6 == 0 && dim > 0)
        rows = rows.expand([&] {
          Shape wider = rows.shape();
          wider[0] = 3;
          return wider;
        }());
      return seed % 3 == 0 ? rows.flip(-1).slice(dim, seed % 2) : rows.transpose(0, -1);
    });
  }
}

TEST_CASE("lookups have gradients within and around cat, roll and other lookups", "[grad][lookups]") {
  for (int dims = 0; dims < 16; ++dims) {
    CAPTURE(dims);
    check_gradient({5, 6}, [=](const auto& v) {
      const int first = dims / 2 % 2, second = dims / 4 % 2;
      const auto rows = tk::index_select(tk::roll(v, 2, dims % 2), first, indices({7}, v.size(first)));
      const auto picked = tk::gather(rows, second, indices({4, 4}, rows.size(second)));
      return tk::cat(std::tuple{picked, v.narrow(0, 1, 4).narrow(1, 2, 4)}, dims / 8);
    });
  }
}

TEST_CASE("lookups side by side keep one key for each row", "[grad][lookups]") {
  const auto index = indices({100}, 9);
  const auto joined = [&](const auto& v) {
    return tk::cat(std::tuple{tk::index_select(v, 0, index), v[0].expand({100, 64})}, 1);
  };
  // The rows' cotangent is stored. A key for each element would take twice as much again.
  CHECK(check_gradient({9, 64}, joined).temporary_bytes < 2 * sizeof(float) * 100 * 64);
}

TEST_CASE("a lookup that is mentioned several times takes one sum by key", "[grad][lookups]") {
  const auto index = indices({100}, 9);
  const auto once = [&](const auto& v) { return tk::index_select(v, 0, index) * 6; };
  const auto thrice = [&](const auto& v) {
    const auto rows = tk::index_select(v, 0, index);
    return rows + 2 * rows + 3 * rows;
  };
  const auto table = numbered({9, 64}), cotangent = numbered({100, 64});
  const auto gradient = tk::vjp(thrice, cotangent, table);
  CHECK(tk::explain(gradient).kernels == tk::explain(tk::vjp(once, cotangent, table)).kernels);
  Values expected(size_t{9} * 64);
  const Values at = values_of(index), given = values_of(cotangent);
  for (size_t i = 0; i < given.size(); ++i) expected[static_cast<size_t>(at[i / 64]) * 64 + i % 64] += 6 * given[i];
  check_equal(gradient, expected);
}

TEST_CASE("a 16-bit table's gradient is rounded once, and needs no wider copy", "[grad][lookups]") {
  constexpr int64_t count = 3000, rows = 20, length = 24;
  const auto index = indices({count}, rows, true);
  const Values at = values_of(index), cotangent = noise(count * length);
  Values expected(rows * length);
  for (size_t i = 0; i < cotangent.size(); ++i)
    expected[static_cast<size_t>(at[i / length]) * length + i % length] += cotangent[i];
  const auto table = tk::empty<tk::bfloat16>({rows, length}, backend);
  const auto gradient = tk::vjp([&](const auto& v) { return tk::index_select(v, 0, index); },
                                make<tk::bfloat16>(cotangent, {count, length}), table);
  CHECK(tk::explain(gradient).temporary_bytes == count * sizeof(int64_t));
  check_equal(gradient, values_of(make<tk::bfloat16>(expected)));
  check_equal(tk::cast<float>(gradient + gradient).view({-1}) / 2, expected);
}

TEST_CASE("a frequent index sums accurately and repeatably, and keeps infinities to its row", "[grad][lookups]") {
  constexpr size_t count = 200'000;
  const auto index = indices({count}, 3, true);
  const Values at = values_of(index);
  Values cotangent = noise(count), expected(3);
  for (size_t i = 0; i < count; ++i) {
    cotangent[i] = static_cast<float>(std::exp(cotangent[i]) * std::sin(100 * cotangent[i]));
    if (at[i] == 2 && expected[2] == 0) cotangent[i] = inf;
    expected[static_cast<size_t>(at[i])] += cotangent[i];
  }
  const auto selected = [&](const auto& v) { return tk::index_select(v, 0, index); };
  const auto gradient = tk::vjp(selected, make(cotangent), make({0, 0, 0}));
  check_close(gradient, expected, {.relative = 1e-7});
  check_equal(gradient, values_of(gradient));
}

TEST_CASE("the gradient of a lookup may replace its operands, unless an index is bad", "[grad][lookups]") {
  const auto update = [](const Tensor<float>& x, const Tensor<int64_t>& index) {
    x.assign(tk::vjp([&](const auto& v) { return tk::index_select(v, 0, index); }, x, x));
    tk::synchronize(backend);
  };
  const auto x = numbered({3, 2});
  check_thrown([&] { update(x, make<int64_t>({2, 3, 0})); },
               "IndexError: index_select: index 3 is out of range for size 3");
  check_equal(x, {1, 2, 3, 4, 5, 6});
  update(x, make<int64_t>({2, 2, 0}));
  check_equal(x, {5, 6, 0, 0, 4, 6});
}

}  // namespace lookups_test
