// One formula over lists of tensors.

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "support/list_cases.hpp"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace foreach_test {

using namespace testing;
using Tensors = std::vector<Tensor<float>>;

TEST_CASE("an optimizer's step runs over lists of any length", "[foreach]") {
  lists::check_optimizer<Backend>(0);
  lists::check_optimizer<Backend>(2000);
}

TEST_CASE("each entry of a list has its own reductions", "[foreach]") { lists::check_own_reductions<Backend>(300); }

/// Assigns `a - b * scale` for each entry, and returns how often it built that.
int subtract(const Tensors& outs, const Tensors& a, const Tensors& b, const Tensor<float>& scale = make({1})) {
  int calls = 0;
  tk::foreach_assign(outs, [&](const auto& x, const auto& y) { return ++calls, x - y * scale; }, a, b);
  return calls;
}

TEST_CASE("the function is called once for each layout of a list", "[foreach]") {
  Tensors a, b;
  for (int e = 0; e < 50; ++e) {
    const std::size_t length = 2 + e % 2;
    a.push_back(make(Values(length, 3 * e)));
    b.push_back(make(Values(length, e)));
  }
  CHECK(subtract(a, a, b) == 2);
  for (std::size_t e = 0; e < a.size(); ++e) check_equal(a[e], Values(2 + e % 2, 2.0 * static_cast<double>(e)));
  CHECK(subtract({}, {}, {}) == 0);
}

TEST_CASE("the entries of a list may be strided, broadcast or the same tensor", "[foreach]") {
  const auto grid = [] { return make<float>({1, 2, 3, 4}, {2, 2}); };
  const Tensors outs{grid(), grid(), grid().transpose(0, 1), grid().transpose(0, 1), grid(), grid()};
  const auto row = make({10, 20}), twice = grid();
  subtract(outs, {twice, grid(), grid(), outs[3], row, row}, {twice, outs[1].clone(), row, row, grid(), grid()},
           make({2}));
  check_equal(outs[0], {-1, -2, -3, -4});
  check_equal(outs[1], {-1, -2, -3, -4});
  check_equal(outs[2], {-19, -38, -17, -36});
  check_equal(outs[3], {-19, -37, -18, -36});
  check_equal(outs[4], {8, 16, 4, 12});
  check_equal(outs[5], {8, 16, 4, 12});
}

TEST_CASE("all entries of a list are read before any is written", "[foreach]") {
  const Tensors x{make({1}), make({10}), make({100})};
  SECTION("an entry reads the output of another") {
    subtract(x, x, {x[2], x[0], x[1]});
    check_equal(tk::cat({x[0], x[1], x[2]}), {-99, 9, 90});
  }
  SECTION("the function has captured an output") {
    subtract(x, x, x, x[1]);
    check_equal(tk::cat({x[0], x[1], x[2]}), {-9, -90, -900});
  }
  SECTION("the function has captured an input") {
    const Tensors outs{make({0}), make({0}), make({0})};
    subtract(outs, x, x, x[0]);
    check_equal(tk::cat({outs[0], outs[1], outs[2]}), {0, 0, 0});
  }
  SECTION("the entries are interleaved") {
    const auto all = make<float>({1, 2, 3, 4}, {2, 2});
    const Tensors columns{all.select(1, 0), all.select(1, 1)};
    subtract(columns, columns, {columns[1], columns[0]});
    check_equal(all, {-1, 1, -1, 1});
  }
  SECTION("an entry overlaps its own output") {
    const Tensors pairs{make({1, 2}), make({5, 7})};
    subtract(pairs, pairs, {pairs[0].flip(0), pairs[1].flip(0)});
    check_equal(pairs[0], {-1, 1});
    check_equal(pairs[1], {-2, 2});
  }
}

TEST_CASE("each entry of a list gets its own random numbers and its own indexed elements", "[foreach]") {
  const std::array x{make({1, 2, 3}), make({4, 5, 6})};
  tk::foreach_assign(x, [](const auto& own) { return tk::roll(own, 1, 0); }, std::array{x[0].clone(), x[1].clone()});
  check_equal(x[0], {3, 1, 2});
  check_equal(x[1], {6, 4, 5});
  tk::foreach_assign(x, [] { return tk::rand<float>({3}, {}, backend); });
  CHECK(values_of(x[0]) != values_of(x[1]));
}

TEST_CASE("a list that is refused is left as it was", "[foreach]") {
  const Tensors x{make({1, 2}), make({3, 4, 5})};
  check_thrown([&] { subtract(x, x, {x[0]}); },
               "ValueError: foreach_assign: the lists have different lengths, 2 and 1");
  check_thrown([&] { subtract({x[0], x[0]}, {x[0], x[0]}, {x[0], x[0]}); },
               "ValueError: foreach_assign: outputs 0 and 1 overlap");
  CHECK(thrown_by([&] { subtract(x, x, {make({1, 1}), make({1, 1})}); }).starts_with("ShapeError"));
  CHECK(thrown_by([&] { subtract(x, x, {make({1, 1}), {}}); }).starts_with("ValueError: foreach_assign"));
  check_thrown([&] { tk::foreach_reduce([](const auto& own) { return own; }, x); },
               "ShapeError: foreach_reduce: the function gives shape [2], not one value");
  check_equal(x[0], {1, 2});
  check_equal(x[1], {3, 4, 5});
}

TEST_CASE("an expression over any entry of a list is stale once the list is written", "[foreach]") {
  const Tensors x{make({1}), make({2})};
  const auto old = x[1] + 1;
  subtract(x, x, x);
  CHECK(thrown_by([&] { values_of(old); }).find("has been written since") != std::string::npos);
}

}  // namespace foreach_test
