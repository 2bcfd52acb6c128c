// What a bad index or value reports, and that an update which meets one leaves its target as it was.

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include <tensorkit/sort.hpp>

#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace failed_check_test {

using namespace testing;
using std::int64_t;

template <class Call>
std::string reported_by(const Call& call) {
  return thrown_by([&] {
    call();
    tk::synchronize(backend);
  });
}

/// `count` indices below `extent`. If `is_bad`, one near the end is not.
Tensor<int64_t> indices(int64_t count, int64_t extent, bool is_bad) {
  Values values;
  for (int64_t i = 0; i < count; ++i) values.push_back(static_cast<double>(i * 7 % extent));
  if (is_bad) values[values.size() - 2] = static_cast<double>(extent);
  return make<int64_t>(values);
}

/// Runs `update(x, index)` with a bad index, and then with good ones, for which `expected(x, index)` is the result.
template <class Update, class Expected>
void check_update(int64_t rows, int64_t columns, int64_t extent, const Update& update, const Expected& expected) {
  const Values before = noise(rows * columns);
  const auto x = make<float>(before, {rows, columns});
  CHECK(reported_by([&] { update(x, indices(rows, extent, true)); }).starts_with("IndexError"));
  check_equal(x, before);
  const auto good = indices(rows, extent, false);
  const Values after = values_of(expected(x, good));
  CHECK(after != before);
  CHECK(reported_by([&] { update(x, good); }) == "nothing");
  check_close(x, after);
}

/// The same for `x.assign(formula(x, index))`.
template <class Formula>
void check_formula(int64_t rows, int64_t columns, int64_t extent, const Formula& formula) {
  check_update(rows, columns, extent, [&](const auto& x, const auto& i) { x.assign(formula(x, i)); }, formula);
}

TEST_CASE("an update that meets a bad index leaves its target as it was", "[checks]") {
  for (const int64_t rows : {5, 3000}) {
    CAPTURE(rows);
    const auto table = make<float>(noise(int64_t{11} * 70, 1), {11, 70});
    check_formula(rows, 70, 11, [&](const auto& x, const auto& i) { return x + tk::index_select(table, 0, i); });
    check_formula(rows, 70, 11, [&](const auto& x, const auto& i) {
      return x + tk::gather(table, 0, i.unsqueeze(1).expand(x.shape()));
    });
    check_formula(rows, 70, rows, [&](const auto& x, const auto& i) { return x + tk::index_select(x, 0, i); });
    check_formula(rows, 70, 70, [&](const auto& x, const auto& i) {
      return tk::grad([&](const auto& v) { return tk::cross_entropy(v, i); }, x);
    });
    check_formula(rows, 70, rows, [&](const auto& x, const auto& i) { return tk::index_add(x, 0, i, x); });
    check_formula(rows, 70, 70, [&](const auto& x, const auto& i) { return tk::scatter(x, 1, i.unsqueeze(1), 9); });
  }
}

TEST_CASE("a bad index stops every output of a tied update that is also read", "[checks]") {
  // So long a sum is split on a GPU, and its last kernel writes the output.
  const auto terms = make(Values(1U << 20U, 1)), table = make({1, 2, 3});
  const auto total = make<float>({5}, {}), x = make({0, 0, 0}), step = make<float>({7}, {});
  const auto update = [&](bool is_bad) {
    const auto picked = tk::index_select(table, 0, indices(3, 3, is_bad));
    tk::assign(tk::tie(total, x, step), tk::sum(terms), x + picked, step + total);
  };
  const auto earlier = x + x;
  check_message(reported_by([&] { update(true); }), "IndexError: index_select: index 3 is out of range for size 3");
  check_equal(total, {5});
  check_equal(x, {0, 0, 0});
  check_equal(step, {7});
  // A GPU learns of the failure only after the write has been queued.
  if (std::is_same_v<Backend, tk::Cpu>) check_equal(earlier, {0, 0, 0});

  CHECK(reported_by([&] { update(false); }) == "nothing");
  check_equal(total, {0x1p20});
  check_equal(x, {1, 2, 3});
  check_equal(step, {12});
}

TEST_CASE("binary_cross_entropy and its gradient refuse what is no probability", "[checks]") {
  for (const std::size_t count : {1U, 67U, 50'000U}) {
    const auto with_last = [&](double last) {
      Values values(count - 1, 0.25);
      values.push_back(last);
      return make(values);
    };
    const auto target = with_last(1);
    const auto loss = [&](const auto& p) { return tk::binary_cross_entropy(p, target); };
    CHECK(reported_by([&] { tk::value_and_grad(loss, with_last(0)); }) == "nothing");
    check_message(reported_by([&] { tk::eval(loss(with_last(1.5))); }),
                  "ValueError: binary_cross_entropy: the input must be between 0 and 1, not 1.5");
    check_message(reported_by([&] { tk::eval(tk::binary_cross_entropy(target, with_last(-0x1p-30))); }),
                  "ValueError: binary_cross_entropy: the target must be between 0 and 1, not -9.31322575e-10");
    CHECK(reported_by([&] { tk::eval(loss(with_last(testing::nan))); }).starts_with("ValueError"));

    const auto p = with_last(1.5);
    CHECK(reported_by([&] { p.assign(tk::grad(loss, p)); }).ends_with("not 1.5"));
    check_equal(p, values_of(with_last(1.5)));
  }
}

TEST_CASE("gaussian_nll_loss refuses a negative variance", "[checks]") {
  const auto x = make({1, 2, 3});
  CHECK(reported_by([&] { tk::eval(tk::gaussian_nll_loss(x, x, make({1, 0, 2}))); }) == "nothing");
  check_message(reported_by([&] { tk::eval(tk::gaussian_nll_loss(x, x, make({1, -2, 2}))); }),
                "ValueError: gaussian_nll_loss: the variance must be at least 0, not -2");
}

}  // namespace failed_check_test
