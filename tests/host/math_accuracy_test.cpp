// The elementary functions of packs against long double, on the instruction set in use.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <numbers>
#include <random>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <tensorkit/math/math.hpp>

namespace {

namespace math = tensorkit::math;
using tensorkit::detail::Abi;
using tensorkit::detail::instruction_set;
using tensorkit::detail::InstructionSet;
using tensorkit::detail::Pack;

constexpr std::size_t widest_pack = 16;

template <class T, class F>
struct Apply {
  template <class Isa>
  static void run(const T* x, const T* y, T* out, std::size_t count) {
    using V = Pack<T, Abi<Isa, Isa::register_bytes / static_cast<int>(sizeof(T))>>;
    for (std::size_t i = 0; i < count; i += V::lanes) {
      F{}(V::load(x + i), V::load(y + i)).store(out + i);
    }
  }
};

template <class T>
using Kernel = void (*)(const T*, const T*, T*, std::size_t);

struct Function {
  const char* name;
  double allowed_ulps;
  long double (*reference)(long double, long double);
  Kernel<float> (*for_float)(InstructionSet);
  Kernel<double> (*for_double)(InstructionSet);

  template <class F>
  Function(const char* function_name, double ulps, F /*packed*/, long double (*exact)(long double, long double))
      : name(function_name),
        allowed_ulps(ulps),
        reference(exact),
        for_float(&tensorkit::detail::compiled_for<Apply<float, F>, const float*, const float*, float*, std::size_t>),
        for_double(
            &tensorkit::detail::compiled_for<Apply<double, F>, const double*, const double*, double*, std::size_t>) {}

  template <class T>
  [[nodiscard]] Kernel<T> kernel(InstructionSet set = instruction_set()) const {
    if constexpr (sizeof(T) == 4) {
      return for_float(set);
    } else {
      return for_double(set);
    }
  }
};

#define UNARY(f, ulps)                                                 \
  Function(                                                            \
      #f, ulps, [](const auto& x, const auto&) { return math::f(x); }, \
      [](long double x, long double) { return std::f(x); })
#define BINARY(f, ulps)                                                     \
  Function(                                                                 \
      #f, ulps, [](const auto& x, const auto& y) { return math::f(x, y); }, \
      [](long double x, long double y) { return std::f(x, y); })

std::vector<Function> functions() {
  // clang-format off
  return {
      UNARY(exp, 2), UNARY(exp2, 4), UNARY(expm1, 4),
      UNARY(log, 2), UNARY(log2, 4), UNARY(log10, 4), UNARY(log1p, 4),
      UNARY(sin, 2), UNARY(cos, 2), UNARY(tan, 4),
      UNARY(asin, 4), UNARY(acos, 4), UNARY(atan, 4), BINARY(atan2, 4),
      UNARY(sinh, 4), UNARY(cosh, 4), UNARY(tanh, 4),
      UNARY(asinh, 4), UNARY(acosh, 4), UNARY(atanh, 4),
      BINARY(pow, 4), BINARY(hypot, 4), UNARY(erf, 4), UNARY(erfc, 4),
      UNARY(lgamma, 10), BINARY(fmod, 0),
      Function("odds", 2, [](const auto& x, const auto&) { return math::odds(x); },
               [](long double x, long double) { return std::exp(-std::abs(x)); }),
  };
  // clang-format on
}

#undef UNARY
#undef BINARY

template <class T>
struct Arguments {
  std::vector<T> x;
  std::vector<T> y;

  void add(long double first, long double second) {
    x.push_back(static_cast<T>(first));
    y.push_back(static_cast<T>(second));
  }

  void fill_last_pack() {
    while (x.size() % widest_pack != 0) {
      add(1, 1);
    }
  }
};

/// Every pair of the values at which C's rules or an algorithm's path change.
template <class T>
Arguments<T> special_arguments() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = {Limits::quiet_NaN(), -Limits::quiet_NaN()};
  const T overflow = std::log(Limits::max());
  for (const T value : {T(0),
                        T(0.5),
                        T(1),
                        T(1.5),
                        T(2),
                        T(3),
                        T(4),
                        T(6),
                        T(20),
                        T(40),
                        T(128),
                        T(150),
                        T(1024),
                        T(1075),
                        T(4096),
                        T(0x1p17),
                        T(0x1p20),
                        T(0x1p30),
                        T(0x1p60),
                        T(0x1p-60),
                        1 / Limits::epsilon(),
                        2 / Limits::epsilon(),
                        overflow,
                        overflow + std::numbers::ln2_v<T>,
                        std::log(Limits::denorm_min()),
                        std::sqrt(Limits::max()),
                        Limits::min(),
                        Limits::infinity()}) {
    for (const T near : {std::nextafter(value, T(0)), value, std::nextafter(value, Limits::infinity())}) {
      values.insert(values.end(), {near, -near});
    }
  }
  Arguments<T> arguments;
  for (const T x : values) {
    for (const T y : values) {
      arguments.add(x, y);
    }
  }
  arguments.fill_last_pack();
  return arguments;
}

Arguments<float> every_16_bit_value() {
  Arguments<float> arguments;
  for (unsigned bits = 0; bits < 0x10000; ++bits) {
    arguments.add(tensorkit::half::from_bits(static_cast<std::uint16_t>(bits)), 1.5);
    arguments.add(tensorkit::bfloat16::from_bits(static_cast<std::uint16_t>(bits)), -3);
  }
  return arguments;
}

/// 65536 arguments, from eight distributions in turn.
template <class T>
Arguments<T> random_arguments(std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  const auto between = [&](long double low, long double high) {
    return low + ((high - low) * static_cast<long double>(engine()) * 0x1p-64L);
  };
  const auto any_bits = [&] {
    return math::bit_cast<T>(static_cast<tensorkit::detail::simd::Unsigned<sizeof(T)>>(engine()));
  };
  const auto magnitude = [&](long double low, long double high) {
    return std::copysign(std::exp2(between(low, high)), between(-1, 1));
  };
  const long double range = 1.1L * std::log(static_cast<long double>(std::numeric_limits<T>::max()));

  Arguments<T> arguments;
  // The exponent of pow spreads the result over the whole range, where its errors are largest.
  const auto add = [&](long double x) { arguments.add(x, between(-range, range) / std::log(std::abs(x))); };
  for (int i = 0; i < 8192; ++i) {
    arguments.add(any_bits(), any_bits());
    arguments.add(between(-1, 1), between(-1, 1));
    arguments.add(between(-30, 30), std::round(between(-30, 30)));
    add(between(-4, 4));
    add(between(-range, range));
    add(magnitude(-30, 34));
    add(1 + magnitude(-std::numeric_limits<T>::digits, 0));
    add(std::round(magnitude(0, 31)) * std::numbers::pi_v<long double> / 2);
  }
  return arguments;
}

/// The error in units of the last place of `exact`; infinite for a wrong NaN or a wrong sign.
template <class T>
double ulps_from(T actual, long double exact) {
  using Limits = std::numeric_limits<T>;
  constexpr double wrong = std::numeric_limits<double>::infinity();
  if (std::isnan(actual) || std::isnan(exact)) {
    return std::isnan(actual) && std::isnan(exact) ? 0 : wrong;
  }
  if (std::signbit(actual) != std::signbit(exact)) {
    return wrong;
  }
  if (std::isinf(exact) || exact == 0) {
    return actual == exact ? 0 : wrong;
  }
  // Overflow counts as the next value after the largest.
  static const long double beyond = std::ldexp(1.0L, Limits::max_exponent);
  const long double want = std::min(std::abs(exact), beyond);
  const long double got = std::min<long double>(std::abs(actual), beyond);
  const int exponent = std::clamp(std::ilogb(want), Limits::min_exponent - 1, Limits::max_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(got - want), Limits::digits - 1 - exponent));
}

/// The largest error so far on each instruction set.
using Errors = std::array<double, 3>;

template <class T>
void check(const Function& function, const Arguments<T>& arguments, Errors& errors,
           const std::vector<InstructionSet>& sets = {instruction_set()}) {
  const std::size_t count = arguments.x.size();
  std::vector<long double> exact(count);
  for (std::size_t i = 0; i < count; ++i) {
    exact[i] = function.reference(arguments.x[i], arguments.y[i]);
  }
  std::vector<T> actual(count);
  for (const InstructionSet set : sets) {
    function.kernel<T>(set)(arguments.x.data(), arguments.y.data(), actual.data(), count);
    double worst = 0;
    std::size_t at = 0;
    for (std::size_t i = 0; i < count; ++i) {
      // Long double is slow, so skip the results that cannot beat the worst one.
      if (worst > 0.5 && actual[i] != 0 && actual[i] == static_cast<T>(exact[i])) {
        continue;
      }
      if (const double error = ulps_from(actual[i], exact[i]); error > worst) {
        worst = error;
        at = i;
      }
    }
    const auto number = static_cast<std::size_t>(set);
    errors.at(number) = std::max(errors.at(number), worst);
    INFO(function.name << " of " << sizeof(T) << "-byte " << std::hexfloat << arguments.x[at] << ", " << arguments.y[at]
                       << " gave " << actual[at] << " on instruction set " << number);
    CHECK(worst <= function.allowed_ulps);
  }
}

template <class T>
void check_all(const Arguments<T>& arguments) {
  for (const Function& function : functions()) {
    Errors errors{};
    check(function, arguments, errors);
  }
}

template <class T>
void check_independence() {
  const Arguments<T> mixed = random_arguments<T>(2);
  constexpr std::size_t count = 512;
  Arguments<T> repeated;
  for (std::size_t i = 0; i < count * widest_pack; ++i) {
    repeated.add(mixed.x[i / widest_pack], mixed.y[i / widest_pack]);
  }
  std::vector<T> together(count);
  std::vector<T> alone(repeated.x.size());
  for (const Function& function : functions()) {
    function.kernel<T>()(mixed.x.data(), mixed.y.data(), together.data(), count);
    function.kernel<T>()(repeated.x.data(), repeated.y.data(), alone.data(), alone.size());
    std::size_t different = 0;
    for (std::size_t i = 0; i < alone.size(); ++i) {
      different += ulps_from(alone[i], together[i / widest_pack]) != 0 ? 1U : 0U;
    }
    CAPTURE(function.name, sizeof(T));
    CHECK(different == 0);
  }
}

}  // namespace

TEST_CASE("vector math follows C at special values", "[math]") {
  check_all(special_arguments<float>());
  check_all(special_arguments<double>());
}

TEST_CASE("vector math is accurate for every half and bfloat16", "[math]") { check_all(every_16_bit_value()); }

TEST_CASE("vector math is accurate over the whole range", "[math]") {
  check_all(random_arguments<float>(1));
  check_all(random_arguments<double>(1));
}

TEST_CASE("erf and tanh of floats level off at exactly 1", "[math]") {
  const auto both = [](const auto& x, const auto&) { return math::erf(x) * math::tanh(x * 2.5); };
  const Function function("erf * tanh", 0, both, [](long double, long double) { return 1.0L; });
  Arguments<float> arguments;
  for (int i = 0; i < 4096; ++i) {
    arguments.add(4 + i / 256.0L, 0);
    arguments.add(-std::exp2(2 + i / 32.0L), 0);  // The last ones are infinite.
  }
  Errors errors{};
  check(function, arguments, errors);
}

TEST_CASE("erf of doubles reaches 1 and never passes it", "[math]") {
  const auto erf = [](const auto& x, const auto&) { return math::erf(x); };
  const Function function("erf", 0, erf, [](long double x, long double) { return std::erf(x); });
  Arguments<double> arguments;
  for (int i = 0; i < 65536; ++i) {
    arguments.add(5 + i / 32768.0L, 0);
  }
  std::vector<double> actual(arguments.x.size());
  function.kernel<double>()(arguments.x.data(), arguments.y.data(), actual.data(), actual.size());
  CHECK(std::ranges::max(actual) == 1);
  CHECK(std::all_of(actual.begin() + 32768, actual.end(), [](double y) { return y == 1; }));  // From x = 6.
}

TEST_CASE("the exp of 16-bit expressions keeps its bound", "[math]") {
  const auto rough = [](const auto& x, const auto&) { return math::detail::rough_exp(x); };
  const Function function("rough_exp", 0, rough, [](long double x, long double) { return std::exp(x); });
  for (const Arguments<float>& arguments :
       {every_16_bit_value(), special_arguments<float>(), random_arguments<float>(3)}) {
    std::vector<float> actual(arguments.x.size());
    function.kernel<float>()(arguments.x.data(), arguments.y.data(), actual.data(), actual.size());
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const long double x = arguments.x[i];
      // An ulp is at least 2^-24 of a value. Beyond 104, results are 0 or infinite.
      const double allowed = x == 0 ? 0 : 5 + 1.3 * std::fmin(std::abs(static_cast<double>(x)), 104);
      wrong += ulps_from(actual[i], function.reference(x, 0)) <= allowed ? 0U : 1U;
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("a lane's result depends on neither its neighbours nor its position", "[math]") {
  check_independence<float>();
  check_independence<double>();
}

TEST_CASE("print the table of docs/accuracy.md", "[.ulp-table]") {
  const std::vector<Function> all = functions();
  std::vector<InstructionSet> sets = {InstructionSet::baseline, InstructionSet::avx2, InstructionSet::avx512};
  std::erase_if(sets, [](InstructionSet set) { return set > tensorkit::detail::supported_instruction_set(); });
  std::vector<Errors> floats(all.size());
  std::vector<Errors> doubles(all.size());
  for (std::uint64_t seed = 0; seed < 128; ++seed) {
    const auto float_arguments = random_arguments<float>(seed);
    const auto double_arguments = random_arguments<double>(seed);
    for (std::size_t i = 0; i < all.size(); ++i) {
      check(all[i], float_arguments, floats[i], sets);
      check(all[i], double_arguments, doubles[i], sets);
    }
  }
  for (std::size_t i = 0; i < all.size(); ++i) {
    std::printf("| `%s` | %g |", all[i].name, all[i].allowed_ulps);
    for (const Errors& errors : {floats[i], doubles[i]}) {
      std::printf(" %.2f | %.2f |", errors[0], std::max(errors[1], errors[2]));
    }
    std::printf("\n");
  }
}
