// Checks without a GPU that every launch covers each element exactly once, over random shapes, layouts and devices.
// support/launch_checker.hpp runs the launches, and says what it checks.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <tensorkit/backend/cuda/plan/kernel_choice.hpp>
#include <tensorkit/tensorkit.hpp>

#include "support/fused_formulas.hpp"
#include "support/launch_checker.hpp"

namespace gpu_coverage {

namespace tk = tensorkit;
namespace checking = tk::detail::cuda::checking;
namespace formulas = testing::formulas;
using std::int64_t;
using tk::Shape;
using tk::detail::cuda::DeviceProfile;
using tk::detail::cuda::profile_for;

/// An H100, and cards without clusters that have 100 and 64 KB of shared memory. Each also comes with few
/// multiprocessors, so that a small tensor gets the tiles that a large one would get on the real card.
const DeviceProfile devices[] = {
    profile_for(132, 227 << 10, 228 << 10, true), profile_for(2, 227 << 10, 228 << 10, true),
    profile_for(84, 99 << 10, 100 << 10, false),  profile_for(1, 99 << 10, 100 << 10, false),
    profile_for(40, 64 << 10, 64 << 10, false),   profile_for(3, 64 << 10, 64 << 10, false)};

/// Plans as the CUDA back end does, and checks each launch in place of running it. Its memory is only addresses.
struct CheckedGpu {
  int device = 0;

  bool operator==(const CheckedGpu&) const = default;
};

}  // namespace gpu_coverage

template <>
struct tensorkit::backend_traits<gpu_coverage::CheckedGpu> {
  using Gpu = gpu_coverage::CheckedGpu;

  static std::string name(const Gpu& /*gpu*/) { return "checked"; }
  static void upload(const Gpu& /*gpu*/, void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) {}
  static void download(const Gpu& /*gpu*/, void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) {}
  static void synchronize(const Gpu& /*gpu*/) {}

  static std::shared_ptr<Storage> allocate(const Gpu& /*gpu*/, std::size_t /*bytes*/) {
    static std::int64_t next = 0;
    return std::make_shared<Storage>(reinterpret_cast<void*>(next += gpu_coverage::checking::allocation_pitch));
  }

  static bool can_fuse(const Gpu& gpu, const detail::Pass& pass) {
    return detail::cuda::fits_tile_kernel(pass, gpu_coverage::devices[gpu.device]);
  }

  static PassCost cost(const Gpu& gpu, const detail::Pass& pass) {
    return detail::cuda::Schedule(detail::cuda::Geometry(pass), gpu_coverage::devices[gpu.device]).cost();
  }

  template <class... Stages>
  static void run(const Gpu& gpu, const Kernel<Stages...>& kernel) {
    gpu_coverage::checking::check_launch<Stages...>(pass_of(kernel), gpu_coverage::devices[gpu.device]);
  }
};

namespace gpu_coverage {
namespace {

/// The random choices of one case.
class Case {
 public:
  explicit Case(int seed) : random_(static_cast<unsigned>(seed)), gpu_{seed % static_cast<int>(std::size(devices))} {}

  int64_t below(int64_t n) { return static_cast<int64_t>(random_() % static_cast<std::uint64_t>(n)); }

  /// Returns extents that are tiny, aligned or odd, with at most about 65,000 elements.
  Shape shape(int64_t least_rank = 1) {
    const int64_t rank = below(8) == 0 ? 5 + below(2) : least_rank + below(5 - least_rank);
    int64_t budget = int64_t{64} << below(11);
    Shape extents;
    for (int64_t d = 0; d < rank; ++d) {
      const int64_t most = d + 1 == rank ? budget : std::min(budget, int64_t{2} << below(rank > 4 ? 2 : 9));
      int64_t extent = most - below(most / 2 + 1);
      if (below(3) == 0 && extent > 8) extent -= extent % 8;
      extents.push_back(extent);
      budget = std::max<int64_t>(budget / extent, 1);
    }
    return shuffled(extents);
  }

  /// Returns `shape` with some extents set to 1, and at least one.
  Shape collapsed(Shape shape) {
    const int64_t surely = below(shape.size());
    for (int d = 0; d < shape.size(); ++d) shape[d] = d == surely || below(3) == 0 ? 1 : shape[d];
    return shape;
  }

  int dim_of(const Shape& shape) { return static_cast<int>(below(shape.size())); }

  template <class T = float>
  tk::Tensor<T, CheckedGpu> contiguous(const Shape& shape) const {
    return tk::empty<T>(shape, gpu_);
  }

  /// Returns a view that may be permuted, misaligned, padded, stepped or flipped.
  template <class T = float>
  tk::Tensor<T, CheckedGpu> view(const Shape& shape) {
    Shape order;
    for (int d = shape.size() - 1; d >= 0; --d) order.push_back(d);
    if (below(3) == 0) order = shuffled(order);
    const bool is_odd = below(2) == 0;
    Shape strides = shape;
    int64_t first = is_odd ? below(40) : 0;
    int64_t span = 1;
    for (const int64_t dim : order) {
      const auto d = static_cast<int>(dim);
      strides[d] = span * (is_odd && below(6) == 0 ? 2 + below(12) : 1);
      span = strides[d] * (shape[d] + (is_odd && below(3) == 0 ? 1 + below(40) : 0));
      if (!is_odd || below(6) != 0) continue;
      first += strides[d] * (shape[d] - 1);
      strides[d] = -strides[d];
    }
    return tk::from_blob(contiguous<T>({1}).data() + first, shape, strides, gpu_);
  }

 private:
  Shape shuffled(Shape items) {
    for (int i = 1; i < items.size(); ++i) std::swap(items[i], items[static_cast<int>(below(i + 1))]);
    return items;
  }

  std::mt19937 random_;
  CheckedGpu gpu_;
};

/// Runs `count` seeded cases, and checks that their launches had each of the `features` between them.
void check_cases(int count, std::initializer_list<const char*> features, void (*run)(Case&)) {
  checking::features.clear();
  for (int seed = 0; seed < count; ++seed) {
    CAPTURE(seed);
    Case random(seed);
    REQUIRE_NOTHROW(run(random));
  }
  for (const char* feature : features) {
    CAPTURE(feature);
    CHECK(checking::features.contains(feature));
  }
}

template <class T>
void copy_view(Case& random) {
  const Shape shape = random.shape();
  const auto source = random.view<T>(shape);
  random.view<T>(shape).assign(source);
}

TEST_CASE("GPU copies cover each element once, whatever the strides and element size", "[plan]") {
  for (const auto copy : {copy_view<std::uint8_t>, copy_view<tk::bfloat16>, copy_view<float>, copy_view<double>}) {
    check_cases(200, {"vectorized", "striped", "bulk load", "load by columns"}, copy);
  }
}

TEST_CASE("GPU maps cover each element once, with broadcasts and mixed types", "[plan]") {
  check_cases(300, {"vectorized", "striped"}, [](Case& random) {
    const Shape shape = random.shape();
    const auto x = random.view<tk::half>(shape);
    const auto scale = random.view(random.collapsed(shape));
    const auto mask = random.view<bool>(random.below(2) == 0 ? shape : random.collapsed(shape));
    random.view(shape).assign(tk::where(mask, x * scale, 0));
  });
}

TEST_CASE("GPU stencils load the halos that they read, and stay inside the tensor", "[plan]") {
  check_cases(300, {"halo"}, [](Case& random) {
    Shape shape = random.shape(2);
    const int a = random.dim_of(shape), b = random.dim_of(shape);
    shape[a] += 2;
    shape[b] += 2;
    const auto x = random.view(shape);
    const auto shifted = [&](int i, int j) {
      return x.slice(a, i, i + shape[a] - 2).slice(b, j, j + shape[b] - (a == b ? 4 : 2));
    };
    (void)tk::eval(shifted(1, 1) - shifted(0, 1) - shifted(2, 1) - shifted(1, 0) - shifted(1, 2));
  });
}

TEST_CASE("GPU maps are given the position of each element", "[plan]") {
  check_cases(100, {"vectorized"}, [](Case& random) {
    const Shape shape = random.shape();
    const auto first = random.view(shape), second = random.view(shape);
    (void)tk::eval(tk::cat({first, second}, random.dim_of(shape)));
    (void)tk::eval(first + tk::iota<float>(shape[shape.size() - 1], first.backend()));
  });
}

template <class T>
void sum_view(Case& random) {
  const Shape shape = random.shape();
  const auto x = random.view<T>(shape);
  const Shape result = random.collapsed(shape);
  std::vector<int> dims;
  for (int d = 0; d < shape.size(); ++d) {
    if (result[d] == 1) dims.push_back(d);
  }
  random.view<T>(result).assign(tk::sum(x, dims, tk::keepdim));
}

TEST_CASE("GPU reductions over any dimensions include each element once", "[plan]") {
  for (const auto sum : {sum_view<float>, sum_view<tk::bfloat16>}) {
    check_cases(400, {"jammed", "block reduce", "split", "several tiles in a block"}, sum);
  }
  check_cases(6, {"empty"}, [](Case& random) { (void)tk::eval(tk::sum(random.contiguous({300, 0, 5}), 1)); });
}

TEST_CASE("a cached GPU launch is reused only for addresses that are aligned alike", "[plan]") {
  check_cases(6, {}, [](Case& random) {
    const auto x = random.contiguous({40, 256});
    for (int first = 0; first <= 32; ++first) (void)tk::eval(tk::sum(x.slice(1, first, first + 64), 1));
  });
}

TEST_CASE("GPU reductions that find an index are given the true one", "[plan]") {
  check_cases(300, {"implied result", "block reduce", "split"}, [](Case& random) {
    const auto x = random.view(random.shape());
    const int dim = random.dim_of(x.shape());
    (void)tk::eval(tk::amin(x, dim), tk::argmin(x, dim));
  });
}

TEST_CASE("a GPU pass may use a result that comes free with another", "[plan]") {
  check_cases(200, {"implied result", "block reduce"}, [](Case& random) {
    const auto x = random.view(random.shape());
    const auto [variance, mean] = tk::var_mean(x, random.dim_of(x.shape()), tk::keepdim);
    (void)tk::eval((x - mean) * variance, mean);
  });
}

TEST_CASE("GPU softmax covers each element once", "[plan]") {
  check_cases(200, {"block reduce", "vectorized"}, [](Case& random) {
    const auto x = random.view(random.shape());
    const int dim = random.dim_of(x.shape());
    random.view(x.shape()).assign(tk::softmax(x, dim));
  });
}

TEST_CASE("GPU rows that need a large tile, a cluster or several passes are covered once", "[plan]") {
  check_cases(24, {"cluster", "large tile", "split"}, [](Case& random) {
    const int64_t rows = 1 + random.below(3);
    const auto x = random.view({rows, 12'000 + random.below(120'000 / rows)});
    (void)tk::eval(tk::softmax(x, 1));
  });
  check_cases(6, {"cluster"},
              [](Case& random) { (void)tk::eval(tk::softmax(random.contiguous({3000 + random.below(3000), 21}), 0)); });
}

TEST_CASE("GPU results that are both used on chip and stored are covered once", "[plan]") {
  check_cases(100, {"copy"}, [](Case& random) { (void)tk::eval(formulas::quantized(random.view(random.shape()))); });
}

TEST_CASE("GPU layer norm and its gradient cover each element once", "[plan]") {
  check_cases(80, {"block reduce", "split"}, [](Case& random) {
    const Shape shape = random.shape(2);
    const Shape row{shape[shape.size() - 1]};
    const auto x = random.view(shape), weight = random.view(row), bias = random.view(row), grad = random.view(shape);
    const auto norm = [&](const auto& v, const auto& w, const auto& b) { return tk::layer_norm(v, row, w, b); };
    (void)tk::eval(norm(x, weight, bias));
    (void)tk::eval(tk::grad([&](const auto&... inputs) { return tk::sum(norm(inputs...) * grad); }, x, weight, bias));
  });
}

}  // namespace
}  // namespace gpu_coverage
