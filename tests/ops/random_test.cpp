// Random numbers, against a plain Philox.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <numbers>
#include <numeric>
#include <vector>

#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace random_test {

using namespace testing;
using std::int64_t;

using Words = std::array<std::uint32_t, 4>;

Words philox(Words counter, std::uint32_t key0, std::uint32_t key1) {
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t a = std::uint64_t{0xD2511F53} * counter[0], b = std::uint64_t{0xCD9E8D57} * counter[2];
    counter = {static_cast<std::uint32_t>(b >> 32) ^ counter[1] ^ key0, static_cast<std::uint32_t>(b),
               static_cast<std::uint32_t>(a >> 32) ^ counter[3] ^ key1, static_cast<std::uint32_t>(a)};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return counter;
}

/// The first counter of each op that is given a seed. That of randn is 0.
constexpr std::uint64_t of_rand = std::uint64_t{2} << 56, of_dropout = std::uint64_t{4} << 56;

/// The counters from `first` on, with `digits` random bits each.
Values uniform(int count, std::uint64_t seed, std::uint64_t offset, int digits = 24, std::uint64_t first = of_rand) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  Values values;
  for (std::uint64_t i = first; std::ssize(values) < count; ++i) {
    const Words words = philox({low(i), low(i >> 32), low(offset), low(offset >> 32)}, low(seed), low(seed >> 32));
    const std::uint64_t bits = std::uint64_t{words[0]} << 32 | words[1];
    values.push_back(std::ldexp(static_cast<double>(bits >> (64 - digits)), -digits));
  }
  return values;
}

TEST_CASE("the plain Philox gives Random123's known answers", "[random]") {
  CHECK(philox({0, 0, 0, 0}, 0, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(philox({~0U, ~0U, ~0U, ~0U}, ~0U, ~0U) == Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0xa4093822, 0x299f31d0) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("rand is Philox of the position and the offset", "[random]") {
  constexpr std::uint64_t seed = 0x299f31d0a4093822, offset = 0x8370734413198a2e, far = std::uint64_t{5} << 32;
  const tk::RandomOptions options{.seed = seed, .offset = offset};
  const auto [floats, doubles, halves] =
      tk::eval(tk::rand<float>({3, 67}, options, backend), tk::rand<double>({67}, options, backend),
               tk::rand<tk::half>({67}, options, backend));
  check_equal(floats, uniform(201, seed, offset));
  check_equal(doubles, uniform(67, seed, offset, 53));
  check_equal(halves, uniform(67, seed, offset, 11));
  check_equal(tk::rand<float>({far}, {.seed = 1}, backend).slice(0, -67), uniform(67, 1, 0, 24, of_rand + far - 67));

  const auto counter = tk::tensor<int64_t>({5}, backend);
  const auto drawn = tk::live(tk::rand<float>({67}, {.seed = 1, .offset = counter}, backend));
  check_equal(drawn, uniform(67, 1, 5));
  counter.assign(6);
  check_equal(drawn, uniform(67, 1, 6));
  CHECK(tk::explain(drawn).kernels == 1);
  check_thrown([&] { tk::rand<float>({1}, {.offset = counter.expand({2})}, backend); },
               "ShapeError: rand: the offset must have one element, not shape [2]");
  check_thrown([&] { tk::rand<float>({1}, {.offset = make<int>({1})}, backend); },
               "ValueError: rand: the offset cannot be of type int32");
}

TEST_CASE("randn has the moments of a standard normal", "[random]") {
  constexpr int count = 200'000;
  Values moments(4);
  for (const double x : values_of(tk::randn<float>({count}, {.seed = 3}, backend))) {
    double power = 1;
    for (double& moment : moments) moment += (power *= x) / count;
  }
  // Within four standard errors. The variances of x, x^2, x^3 and x^4 are 1, 2, 15 and 96.
  CHECK(std::abs(moments[0]) < 4 * std::sqrt(1.0 / count));
  CHECK(std::abs(moments[1] - 1) < 4 * std::sqrt(2.0 / count));
  CHECK(std::abs(moments[2]) < 4 * std::sqrt(15.0 / count));
  CHECK(std::abs(moments[3] - 3) < 4 * std::sqrt(96.0 / count));
}

TEST_CASE("dropout keeps the elements whose draw is at least p", "[random]") {
  const Values values = noise(1000);
  Values draws;
  for (std::uint32_t i = 0; i < 1000; i += 4) {
    for (const std::uint32_t word : philox({i, of_dropout >> 32, 2, 0}, 4, 0))
      draws.push_back(std::ldexp(word >> 8, -24));
  }
  const auto x = make(values);
  Values expected = values;
  for (std::size_t i = 0; i < values.size(); ++i) expected[i] *= draws[i] >= 0.75 ? 4 : 0;
  check_equal(tk::dropout(x, 0.75, {.seed = 4, .offset = 2}), expected);
  check_equal(tk::dropout(x, 0.75, {}, false), values);
  check_equal(tk::dropout(x, 0), values);
  check_equal(tk::dropout(x, 1), Values(1000, 0));
  check_thrown([&] { tk::dropout(x, 1.5); },
               "ValueError: dropout: the probability must be between 0 and 1, not 1.500000");
}

TEST_CASE("randn with a seed is the Box-Muller transform of Philox", "[random]") {
  Values expected;
  for (std::uint32_t i = 0; i < 100; ++i) {
    const Words words = philox({i, 0, 2, 0}, 3, 0);
    const double radius = std::sqrt(-2 * std::log(1 - std::ldexp(words[0] >> 8U, -24)));
    expected.push_back(radius * std::cos(2 * std::numbers::pi * std::ldexp(words[2] >> 8U, -24)));
  }
  check_close(tk::randn<float>({100}, {.seed = 3, .offset = 2}, backend), expected, {0, 1e-5});
}

/// Of draws that are independent, this is about normal, with a variance of 1.
double correlation_score(const Values& a, const Values& b) {
  const auto count = static_cast<double>(a.size());
  const auto standardized = [&](Values values) {
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
    for (double& value : values) value -= mean;
    const double deviation = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count);
    for (double& value : values) value /= deviation;
    return values;
  };
  const Values x = standardized(a), y = standardized(b);
  return std::inner_product(x.begin(), x.end(), y.begin(), 0.0) / std::sqrt(count);
}

TEST_CASE("draws without a seed, and those of different ops, are independent", "[random]") {
  constexpr int count = 20'000;
  const auto ones = make(Values(count, 1));
  std::vector<Values> draws;
  tk::manual_seed(1);
  for (const tk::RandomOptions& options : {tk::RandomOptions{.seed = 1}, {}, {}, {.offset = 1}}) {
    draws.push_back(values_of(tk::rand<float>({count}, options, backend)));
    draws.push_back(values_of(tk::dropout(ones, 0.5, options)));
    // Shared bits would show in the size of a normal value, and not in its sign.
    draws.push_back(values_of(tk::randn<float>({count}, options, backend)));
    for (double& value : draws.back()) value *= value;
  }
  for (std::size_t a = 0; a < draws.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      CAPTURE(a, b);
      CHECK(std::abs(correlation_score(draws[a], draws[b])) < 4.5);
    }
  }
}

TEST_CASE("manual_seed restarts the generator, and an expression keeps its draw", "[random]") {
  const auto draw = [] { return tk::rand<float>({50}, {}, backend); };
  tk::manual_seed(7);
  const auto first = draw();
  const Values second = values_of(draw());
  check_equal(first, values_of(first));
  CHECK(values_of(first) != second);

  tk::manual_seed(7);
  check_equal(draw(), values_of(first));
  // Neither of these takes a draw from the generator.
  tk::dropout(make({1}), 0.5, {}, false);
  tk::rand<float>({1}, {.seed = 1}, backend);
  check_equal(draw(), second);

  tk::manual_seed(8);
  CHECK(values_of(draw()) != values_of(first));
  CHECK(values_of(draw()) != values_of(first));
}

TEST_CASE("the gradient of dropout has the mask of its own call", "[random]") {
  const auto x = make(Values(200, 1));
  const auto [total, gradient] = tk::value_and_grad([](const auto& v) { return tk::sum(tk::dropout(v, 0.5)); }, x);
  const Values mask = values_of(gradient);
  CHECK(total.item() == std::accumulate(mask.begin(), mask.end(), 0.0));
  CHECK(std::count(mask.begin(), mask.end(), 0) + std::count(mask.begin(), mask.end(), 2) == 200);
  CHECK(std::abs(total.item() - 200) < 60);
}

TEST_CASE("randint scales half of a draw to a narrow range, and all of it to a wide one", "[random]") {
  __extension__ using Wide = unsigned __int128;
  constexpr std::int64_t low = -(int64_t{3} << 61);
  for (const std::uint64_t range : {6ULL, (1ULL << 32) - 1, 1ULL << 32, 3ULL << 62}) {
    CAPTURE(range);
    const auto from_low = [&](Wide distance) {
      return static_cast<int64_t>(static_cast<std::uint64_t>(low) + distance);
    };
    std::vector<int64_t> expected;
    for (std::uint32_t i = 0; i < 100; ++i) {
      const bool is_narrow = range >> 32 == 0;
      const Words w = philox({is_narrow ? i & ~1U : i, 6U << 24, 0, 0}, 5, 0);
      const Wide halves[] = {(Wide{w[0]} << 32 | w[1]) * range, (Wide{w[2]} << 32 | w[3]) * range};
      expected.push_back(from_low((is_narrow ? halves[i % 2] : halves[0] + (halves[1] >> 64)) >> 64));
    }
    const auto drawn = tk::randint(low, from_low(range), {100}, {.seed = 5}, backend);
    CHECK(drawn.to_vector() == expected);
    CHECK(drawn.slice(0, 1, 97).to_vector() == std::vector(expected.begin() + 1, expected.begin() + 97));
  }
  check_thrown([] { tk::randint<std::int8_t>(129, {1}, {}, backend); },
               "ValueError: randint: int8 does not hold all integers from 0 to 128");
}

/// Whether counts that should all be equal are within five deviations of that, by Pearson's statistic.
bool are_even(const Values& counts) {
  const auto cells = static_cast<double>(counts.size());
  const double mean = std::accumulate(counts.begin(), counts.end(), 0.0) / cells;
  double statistic = 0;
  for (const double count : counts) statistic += (count - mean) * (count - mean) / mean;
  return std::abs(statistic - (cells - 1)) < 5 * std::sqrt(2 * cells);
}

TEST_CASE("randperm gives each order equally often, and neighbours part", "[random]") {
  const auto order = [](int64_t count, int seed) { return tk::randperm(count, {.seed = seed}, backend).to_vector(); };
  std::map<std::vector<int64_t>, double> seen;
  for (int seed = 0; seed < 6000; ++seed) ++seen[order(5, seed)];
  Values counts;
  for (const auto& [numbers, count] : seen) counts.push_back(count);
  CHECK((counts.size() == 120 && are_even(counts)));

  for (const int64_t count : {0, 1, 64, 65, 1 << 20, 1'000'003}) {
    std::vector<int64_t> numbers = order(count, 1), all(numbers.size());
    if (count > 1000) {
      Values places(1024), pairs(1024), low_bits(1024);
      for (std::size_t i = 0; i + 1 < numbers.size(); ++i) {
        const auto part = [&](int64_t number) { return static_cast<std::size_t>(number * 32 / count); };
        ++places[part(static_cast<int64_t>(i)) * 32 + part(numbers[i])];
        ++pairs[part(numbers[i]) * 32 + part(numbers[i + 1])];
        ++low_bits[static_cast<std::size_t>(numbers[i] % 32 * 32 + numbers[i + 1] % 32)];
      }
      CHECK((are_even(places) && are_even(pairs) && are_even(low_bits)));
    }
    std::sort(numbers.begin(), numbers.end());
    std::iota(all.begin(), all.end(), 0);
    CHECK((numbers == all && std::ssize(numbers) == count));
  }
}

TEST_CASE("bernoulli is 1 as often as its probability says", "[random]") {
  const Values drawn = values_of(tk::bernoulli(make<float>({0, 0.25, 1}, {3, 1}).expand({3, 40'000}), {.seed = 1}));
  Values shares(3);
  for (std::size_t i = 0; i < drawn.size(); ++i) shares[i / 40'000] += drawn[i] / 40'000;
  check_values(shares, {0, 0.25, 1}, {0.04, 0});
  check_thrown([] { tk::bernoulli(make({1.5})).item(); },
               "ValueError: bernoulli: a probability must be between 0 and 1, not 1.5");
}

}  // namespace random_test
