// Packs and their exact functions against plain scalar code, on the instruction set in use.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>

#include <tensorkit/math/math.hpp>

namespace {

namespace math = tensorkit::math;
using tensorkit::bfloat16;
using tensorkit::half;
using tensorkit::detail::Abi;
using tensorkit::detail::InstructionSet;
using tensorkit::detail::Pack;

constexpr std::size_t value_count = 32;
constexpr std::size_t pair_count = value_count * value_count;

/// Both ends of T's range, the places where conversions and rounding change, and plain values.
template <class T>
std::array<T, value_count> edge_values() {
  using Limits = std::numeric_limits<T>;
  std::array<T, value_count> values{};
  if constexpr (std::is_floating_point_v<T>) {
    const T last_fraction = (1 / Limits::epsilon()) - T(0.5);
    values = {0,
              T(-0.0),
              T(0.5),
              T(-0.5),
              std::nextafter(T(0.5), T(0)),
              1,
              T(1.5),
              T(2.5),
              T(-2.5),
              T(-2.75),
              T(127.5),
              -129,
              256,
              T(-32768.5),
              T(65535.5),
              T(0x1p31),
              T(-0x1p31),
              T(0x1p31 - 1),
              T(3e9),
              T(0x1p32),
              T(0x1p63),
              T(-0x1p63),
              T(1e19),
              T(0x1p64),
              last_fraction,
              -last_fraction,
              last_fraction + T(1.5),
              Limits::denorm_min(),
              Limits::max(),
              Limits::infinity(),
              -Limits::infinity(),
              Limits::quiet_NaN()};
  } else {
    // The last would round twice on its way to float through double.
    values = {0, 1, T(-1), Limits::max(), Limits::min(), T(Limits::max() / 2), T((1ULL << 62) + (1ULL << 38) + 1)};
    for (std::size_t i = 7; i < value_count; ++i) {
      values[i] = static_cast<T>((0x9e3779b97f4a7c15U * i) >> (2 * i));
    }
  }
  return values;
}

/// Every pair of edge values.
template <class T>
struct Pairs {
  std::array<T, pair_count> a{};
  std::array<T, pair_count> b{};

  Pairs() {
    const auto values = edge_values<T>();
    for (std::size_t i = 0; i < pair_count; ++i) {
      a[i] = values[i % value_count];
      b[i] = values[i / value_count];
    }
  }
};

/// Results of all types are compared as bits, with one pattern for every NaN.
struct Results {
  std::vector<std::uint64_t> bits;

  template <class T>
  [[gnu::noinline]] void append(const T* values, int count) {
    for (int i = 0; i < count; ++i) {
      bits.push_back(math::isnan(values[i]) ? 0x7ff8000000000000U
                                            : math::bit_cast<tensorkit::detail::simd::Unsigned<sizeof(T)>>(values[i]));
    }
  }
};

/// Collects what a formula emits; the n-th value emitted for each input goes to column n.
struct Columns {
  std::array<Results, 40> columns;
  std::size_t next = 0;

  template <class... V>
  void operator()(const V&... values) {
    (emit(values), ...);
  }

  template <class V>
  void emit(const V& value) {
    if constexpr (math::Packed<V>) {
      math::Scalar<V> lanes[V::lanes];
      value.store(lanes);
      columns[next++].append(lanes, V::lanes);
    } else {
      columns[next++].append(&value, 1);
    }
  }
};

/// Runs `Formula` on packs with as many lanes as a register has for `Widest`.
template <class Formula, class T, class Widest>
struct OnPacks {
  template <class Isa>
  static void run(const Pairs<T>* pairs, Columns* out) {
    using V = Pack<T, Abi<Isa, Isa::register_bytes / static_cast<int>(sizeof(Widest))>>;
    for (std::size_t i = 0; i < pair_count; i += V::lanes) {
      out->next = 0;
      Formula::apply(V::load(&pairs->a[i]), V::load(&pairs->b[i]), *out);
    }
  }
};

void require_same(const Columns& actual, const Columns& expected, std::size_t widest) {
  for (std::size_t column = 0; column < expected.next; ++column) {
    const auto& got = actual.columns[column].bits;
    const auto& want = expected.columns[column].bits;
    REQUIRE(got.size() == want.size());
    const auto first_difference =
        static_cast<std::size_t>(std::mismatch(got.begin(), got.end(), want.begin()).first - got.begin());
    CAPTURE(widest, column);
    CHECK(first_difference == pair_count);
  }
}

template <class Formula, class T, class Widest>
void check_against_scalars() {
  const Pairs<T> pairs;
  Columns expected;
  for (std::size_t i = 0; i < pair_count; ++i) {
    expected.next = 0;
    Formula::apply(pairs.a[i], pairs.b[i], expected);
  }
  Columns actual;
  tensorkit::detail::compiled_for_this_cpu<OnPacks<Formula, T, Widest>, const Pairs<T>*, Columns*>()(&pairs, &actual);
  require_same(actual, expected, sizeof(Widest));
}

/// Scalar integers as unsigned 64-bit ones, whose arithmetic wraps as that of packs does.
template <class V>
auto wrapping(const V& x) {
  if constexpr (std::is_integral_v<V>) {
    return static_cast<std::uint64_t>(x);
  } else {
    return x;
  }
}

struct Operations {
  template <class V>
  static void apply(const V& a, const V& b, Columns& out) {
    using T = math::Scalar<V>;
    out(a == b, a != b, a<b, a <= b, a> b, a >= b, math::select(a < b, a, b), math::minimum(a, b), math::maximum(a, b));
    if constexpr (std::is_same_v<T, bool>) {
      out(!a, a && b, a || b, V(a ^ b), V(true));
    } else {
      const auto x = wrapping(a);
      const auto y = wrapping(b);
      out(V(x + y), V(x - y), V(x * y), V(-x), math::multiply(a, b), math::abs(a), math::signbit(a));
      out(math::isnan(a), math::isinf(a), math::isfinite(a), math::floor(a), math::ceil(a), math::trunc(a),
          math::round(a));
    }
    if constexpr (std::is_floating_point_v<T>) {
      out(a / b, math::sqrt(a), math::rsqrt(a), math::copysign(a, b), V(-0.0), math::fmod(a, b));
      out(math::lgamma(-math::abs(a)));  // Above zero it is an approximation, which math_accuracy_test.cpp checks.
    } else if constexpr (!std::is_same_v<T, bool>) {
      const V divisor = math::select(b == 0 || b == V(-1), V(3), b);
      const V count = V(b & V((8 * sizeof(T)) - 1));
      out(V(a / divisor), V(a % divisor), V(a & b), V(a | b), V(a ^ b), V(~a), V(wrapping(a) << count), V(a >> count),
          math::fma(a, b, a));
    }
  }
};

template <class... U>
struct Conversions {
  template <class V>
  static void apply(const V& a, const V& /*b*/, Columns& out) {
    out(math::convert<U>(a)...);
  }
};

template <class Narrow>
struct RoundTrip {
  template <class Isa>
  static void run(const Narrow* narrow, float* widened, const float* wide, Narrow* narrowed, std::size_t count) {
    using Full = Pack<float, Abi<Isa, Isa::register_bytes / 4>>;
    using Part = Pack<float, Abi<Isa, Isa::register_bytes / 8>>;
    for (std::size_t i = 0; i < count; i += 2 * Full::lanes) {
      Full::load(narrow + i).store(widened + i);
      Full::load(wide + i).store(narrowed + i);
      for (const std::size_t j : {i + Full::lanes, i + Full::lanes + Part::lanes}) {
        Part::load(narrow + j).store(widened + j);
        Part::load(wide + j).store(narrowed + j);
      }
    }
  }
};

template <class T, int WidestBytes>
struct Lanes {
  template <class Isa>
  static void run(bool* right) {
    using V = Pack<T, Abi<Isa, Isa::register_bytes / WidestBytes>>;
    const V index = V::iota();
    const auto odd = math::Mask<V>::generate([](int i) { return i % 2 == 1; });
    *right = math::all(V::generate([](int i) { return i; }) == index) && math::all(index < V::lanes) &&
             !math::any(index >= V::lanes);
    for (int i = 0; i < V::lanes; ++i) {
      *right = *right && index[i] == static_cast<T>(i) && odd[i] == (i % 2 == 1) && math::any(index == i) &&
               !math::all(index != i);
    }
    T memory[V::lanes + 2] = {};
    V(7).store(memory + 1);
    *right = *right && memory[0] == 0 && memory[V::lanes + 1] == 0 && math::all(V::load(memory + 1) == 7);
  }
};

struct ProductPlusSum {
  template <class Isa>
  static void run(float a, float c, float* separate, float* fused) {
    using V = Pack<float, Abi<Isa, Isa::register_bytes / 4>>;
    separate[0] = ((V(a) * V(a)) + V(c))[0];
    separate[1] = math::multiply(a, a) + c;
    *fused = V::Instructions::has_fma ? math::fma(V(a), V(a), V(c))[0] : math::fma(a, a, c);
  }
};

}  // namespace

TEMPLATE_TEST_CASE("packs compute what scalars do", "[simd]", bool, std::int8_t, std::uint8_t, std::int16_t,
                   std::uint16_t, std::int32_t, std::uint32_t, std::int64_t, std::uint64_t, float, double) {
  check_against_scalars<Operations, TestType, TestType>();
  check_against_scalars<Operations, TestType, double>();
}

TEMPLATE_TEST_CASE("packs convert as scalars do", "[simd]", bool, std::int8_t, std::uint8_t, std::int16_t,
                   std::uint16_t, std::int32_t, std::uint32_t, std::int64_t, std::uint64_t, float, double) {
  check_against_scalars<Conversions<bool, std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t,
                                    std::uint32_t, std::int64_t, std::uint64_t, float, double>,
                        TestType, double>();
  if constexpr (sizeof(TestType) <= 4) {
    check_against_scalars<Conversions<bool, std::int8_t, std::uint16_t, std::int32_t, std::uint32_t, float>, TestType,
                          float>();
  }
  if constexpr (sizeof(TestType) <= 2) {
    check_against_scalars<Conversions<bool, std::uint8_t, std::int16_t>, TestType, std::int16_t>();
  }
}

TEST_CASE("scalar conversions saturate, and scalar integers wrap", "[simd]") {
  CHECK(math::convert<std::int32_t>(3e9F) == std::numeric_limits<std::int32_t>::max());
  CHECK(math::convert<std::int64_t>(-1e30) == std::numeric_limits<std::int64_t>::min());
  CHECK(math::convert<std::uint8_t>(-1.5) == 0);
  CHECK(math::convert<std::int8_t>(-1.5F) == -1);
  CHECK(math::convert<std::int32_t>(std::nanf("")) == 0);
  CHECK(math::multiply(std::uint16_t{65535}, std::uint16_t{65535}) == 1);
  CHECK(math::abs(std::numeric_limits<int>::min()) == std::numeric_limits<int>::min());
  CHECK(std::isnan(math::minimum(1.0, std::nan(""))));
  CHECK(std::isnan(math::maximum(std::nan(""), 1.0)));
}

TEMPLATE_TEST_CASE("packs read and round 16-bit floats as scalars do", "[simd]", half, bfloat16) {
  // Each 16-bit pattern, and floats at and on both sides of each tie of either format.
  std::vector<TestType> narrow;
  std::vector<float> wide;
  for (std::uint32_t i = 0; i < (1U << 20U); ++i) {
    for (const std::uint32_t low : {0U, 1U, 0xfffU}) {
      narrow.push_back(TestType::from_bits(static_cast<std::uint16_t>(i)));
      wide.push_back(math::bit_cast<float>((i << 12U) | low));
    }
  }
  const auto same = [](float a, float b) {
    return std::isnan(a) ? std::isnan(b) : math::bit_cast<int>(a) == math::bit_cast<int>(b);
  };
  std::vector<float> widened(wide.size());
  std::vector<TestType> narrowed(wide.size());
  tensorkit::detail::compiled_for_this_cpu<RoundTrip<TestType>, const TestType*, float*, const float*, TestType*,
                                           std::size_t>()(narrow.data(), widened.data(), wide.data(), narrowed.data(),
                                                          wide.size());
  int wrong = 0;
  for (std::size_t i = 0; i < wide.size(); ++i) {
    wrong += same(widened[i], narrow[i]) && same(narrowed[i], TestType(wide[i])) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEMPLATE_TEST_CASE("a pack has just its own lanes", "[simd]", (Lanes<std::uint8_t, 1>), (Lanes<std::int8_t, 8>),
                   (Lanes<std::int16_t, 4>), (Lanes<float, 4>), (Lanes<float, 8>), (Lanes<double, 8>)) {
  bool right = false;
  tensorkit::detail::compiled_for_this_cpu<TestType, bool*>()(&right);
  CHECK(right);
}

TEST_CASE("only fma fuses a product with a sum", "[simd]") {
  float separate[2] = {1, 1};
  float fused = 0;
  tensorkit::detail::compiled_for_this_cpu<ProductPlusSum, float, float, float*, float*>()(1 + 0x1p-13F, -1 - 0x1p-12F,
                                                                                           separate, &fused);
  CHECK(separate[0] == 0);
  CHECK(separate[1] == 0);
  CHECK(fused == 0x1p-26F);
}

TEST_CASE("TENSORKIT_ISA can only lower the instruction set", "[simd]") {
  using tensorkit::detail::lower_instruction_set;
  CHECK(lower_instruction_set(InstructionSet::avx512, "baseline") == InstructionSet::baseline);
  CHECK(lower_instruction_set(InstructionSet::avx512, "avx2") == InstructionSet::avx2);
  CHECK(lower_instruction_set(InstructionSet::avx2, "avx512") == InstructionSet::avx2);
  CHECK(lower_instruction_set(InstructionSet::baseline, "avx2") == InstructionSet::baseline);
  CHECK(lower_instruction_set(InstructionSet::avx2, "unknown") == InstructionSet::avx2);
  CHECK(lower_instruction_set(InstructionSet::avx2, nullptr) == InstructionSet::avx2);
}
