// An expression stands for the values that its tensors had when it was built.

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace stale_test {

using namespace testing;
using std::int64_t;

template <class E>
bool is_stale(const E& e) {
  const std::string outcome = thrown_by([&] { e.to_vector(); });
  CAPTURE(outcome);
  CHECK((outcome == "nothing" || outcome.starts_with("ValueError: eval: the expression reads a tensor that has been")));
  return outcome != "nothing";
}

TEST_CASE("updating one variable after another is refused, and the ways out are right", "[stale]") {
  const auto product = [](const auto& u, const auto& v) { return u * v; };
  const auto a = make({2}), b = make({3});
  const auto [da, db] = tk::grad(product, a, b);

  SECTION("one after another") {
    a -= 0.5 * da;
    check_thrown([&, &stale = db] { b -= 0.5 * stale; },
                 "ValueError: assign: the expression reads a tensor that has been written since the expression was "
                 "built: evaluate it before the write, write in one tied assign, or say tk::live(e) to read the new "
                 "values");
    check_equal(b, {3});
  }
  SECTION("evaluated first") {
    const auto [slope_a, slope_b] = tk::eval(da, db);
    a -= 0.5 * slope_a;
    b -= 0.5 * slope_b;
    check_equal(b, {2});
  }
  SECTION("tied") {
    tk::assign(tk::tie(a, b), a - 0.5 * da, b - 0.5 * db);
    check_equal(b, {2});
  }
  SECTION("live") {
    const auto [live_a, live_b] = tk::live(tk::grad(product, a, b));
    for (int step = 0; step < 2; ++step) tk::assign(tk::tie(a, b), a - 0.5 * live_a, b - 0.5 * live_b);
    check_equal(a, {-0.5});
    check_equal(b, {1.75});
  }
}

TEST_CASE("an update in place makes stale what else reads its target", "[stale]") {
  const auto x = make({1, 2});
  const auto doubled = x + x;
  x.assign(doubled);
  CHECK(is_stale(doubled));
  const auto negated = -x;
  x.assign(x * x + x);
  CHECK(is_stale(negated));
  const auto step = x + 1;
  x += step;
  CHECK(is_stale(step));
}

TEST_CASE("every kind of write makes an expression stale", "[stale]") {
  const auto x = make({1, 2, 3, 4}), other = make({5, 6, 7, 8});
  const auto e = x + x;
  const auto total = tk::sum(x, 0);
  CHECK(!is_stale(e));
  SECTION("a scalar") { x.assign(0); }
  SECTION("in place") { x += other; }
  SECTION("one element") { x[3].assign(0); }
  SECTION("a strided view") { x.flip(0).slice(0, 0, 4, 2).assign(0); }
  SECTION("through a temporary") { x += x.flip(0); }
  SECTION("tied") { tk::assign(tk::tie(other, x), x, other); }
  SECTION("a copy from the host") { tk::copy(x, tk::zeros<float>({4})); }
  SECTION("another tensor of the same memory") { tk::from_blob(x.data() + 1, {2}, backend).assign(0); }
  CHECK(is_stale(e));
  CHECK(is_stale(total));
  CHECK(is_stale(tk::sum(e, 0)));
  CHECK(is_stale(tk::live(other) + e));
  check_equal(tk::live(e), values_of(x + x));
  check_equal(tk::live(total), values_of(tk::sum(x, 0)));
}

TEST_CASE("live covers only its own argument", "[stale]") {
  const auto x = make({1, 2}), y = make({3, 4});
  const auto total = tk::sum(x, 0);
  const auto mixed = tk::live(x) + y;
  const auto [least, place] = tk::live(tk::min(x, 0));
  x.assign(make({9, 5}));
  check_equal(mixed, {12, 9});
  check_equal(least, {5});
  check_equal(place, {1});
  CHECK(is_stale(tk::live(total) + total));
  y.assign(0);
  CHECK(is_stale(mixed));
}

TEST_CASE("tensors that from_blob made of one buffer see each other's writes", "[stale]") {
  const auto buffer = make({1, 2, 3, 4});
  const auto first = tk::from_blob(buffer.data(), {2}, backend), all = tk::from_blob(buffer.data(), {4}, backend);
  const auto e = first + first;
  all[2].assign(0);
  buffer[3].assign(0);
  CHECK(!is_stale(e));
  SECTION("by the owner") { buffer[1].assign(0); }
  SECTION("by another borrower") { all.assign(0); }
  CHECK(is_stale(e));
}

TEST_CASE("a write to another part of the storage is no cause", "[stale]") {
  const auto x = make<float>(noise(48), {4, 3, 4});
  const auto left = x.narrow(2, 0, 2);
  const auto plain = left + left;
  const auto joined = tk::cat({left[0], left[1].narrow(0, 0, 0)});
  const auto padded = tk::pad(left.narrow(1, 0, 2), {1, 1, 1, 1});
  x.narrow(2, 2, 2).assign(0);
  CHECK(!is_stale(plain));
  CHECK(!is_stale(joined));
  x.select(1, 2).narrow(0, 1, 3).assign(0);
  x[1].assign(0);
  CHECK(!is_stale(plain[0]));
  CHECK(!is_stale(joined));
  CHECK(!is_stale(padded[2]));
  CHECK(is_stale(plain));
  CHECK(is_stale(padded));
}

TEST_CASE("options take a tensor's values when the op is called", "[stale]") {
  const auto target = make({0, 0}), weight = make({1, 1});
  const tk::WeightedLossOptions options{.weight = weight, .reduction = tk::Reduction::sum};
  const auto before = tk::binary_cross_entropy(target, target, options);
  weight.assign(2);
  CHECK(is_stale(before));
  check_equal(tk::binary_cross_entropy(target, target, options), {0});
}

TEST_CASE("an expression is stale exactly if an element that it reads was written later", "[stale]") {
  constexpr int rows = 12, columns = 10;
  struct Box {
    int64_t row, height, column, width;
  };
  for (unsigned seed = 0; seed < case_count(60); ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int64_t limit) { return static_cast<int64_t>(random()) % limit; };
    const auto x = make<float>(Values(std::size_t{rows} * columns, 0), {rows, columns});
    const auto random_box = [&] {
      const int64_t height = 1 + below(2), width = below(3) == 0 ? columns : 1 + below(2);
      return Box{below(rows - height + 1), height, below(columns - width + 1), width};
    };
    const auto view = [&](const Box& box) { return x.narrow(0, box.row, box.height).narrow(1, box.column, box.width); };
    struct Reader {
      decltype(x + x) e;
      Box box;
      bool is_stale;
    };
    std::vector<Reader> readers;
    Box written = random_box();
    int64_t step = 1;
    for (int turn = 0; turn < 60; ++turn) {
      // Mostly a loop over rows, which the log keeps as one entry.
      written.row += step;
      if (below(5) == 0 || written.row < 0 || written.row + written.height > rows) {
        written = random_box();
        step = below(5) - 2;
      }
      view(written).assign(1);
      for (Reader& reader : readers) {
        const Box& read = reader.box;
        reader.is_stale |= read.row < written.row + written.height && written.row < read.row + read.height &&
                           read.column < written.column + written.width && written.column < read.column + read.width;
      }
      if (below(2) == 0) {
        const Box box = random_box();
        readers.push_back({view(box) + view(box), box, false});
      }
      if (below(6) != 0) continue;
      for (const Reader& reader : readers) REQUIRE(is_stale(reader.e) == reader.is_stale);
      if (below(3) == 0) readers.clear();
    }
  }
}

}  // namespace stale_test
