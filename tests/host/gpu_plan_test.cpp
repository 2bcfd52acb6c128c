// Planning, without running anything: what an H100 would be given, and the test for overlap.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <tensorkit/backend/cuda/plan/dispatch.hpp>
#include <tensorkit/backend/cuda/plan/kernel_choice.hpp>
#include <tensorkit/backend/cuda/plan/launch_plan.hpp>
#include <tensorkit/core/overlap.hpp>
#include <tensorkit/tensorkit.hpp>

#include "support/fused_formulas.hpp"

namespace tk = tensorkit;

namespace {

using std::int64_t;
using tk::Shape;
namespace formulas = testing::formulas;

/// Plans as the CUDA back end does. Its memory is only addresses, and its kernels are only counted.
struct PlannedGpu {
  int max_cluster = 8;

  bool operator==(const PlannedGpu&) const = default;
};

tk::Explanation tally;
constexpr std::uintptr_t allocation_pitch = std::uintptr_t{1} << 40;

}  // namespace

template <>
struct tensorkit::backend_traits<PlannedGpu> {
  static std::string name(const PlannedGpu& /*gpu*/) { return "planned"; }
  static void upload(const PlannedGpu& /*gpu*/, void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) {}
  static void download(const PlannedGpu& /*gpu*/, void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) {}
  static void synchronize(const PlannedGpu& /*gpu*/) {}

  static std::shared_ptr<Storage> allocate(const PlannedGpu& /*gpu*/, std::size_t bytes) {
    static std::uintptr_t next = 0;
    tally.temporary_bytes += bytes;
    return std::make_shared<Storage>(reinterpret_cast<void*>(next += allocation_pitch));
  }

  static bool can_fuse(const PlannedGpu& gpu, const detail::Pass& pass) {
    return detail::cuda::fits_a_kernel(pass, {.max_cluster = gpu.max_cluster});
  }

  static bool can_fuse_few_types(const PlannedGpu& gpu, const detail::Pass& pass) {
    const bool fuses = detail::cuda::fuses_in_tiles(pass, {.max_cluster = gpu.max_cluster});
    CHECK(fuses == can_fuse(gpu, pass));
    return fuses;
  }

  template <class... Stages>
  static constexpr bool are_few_types = !detail::cuda::has_row_kernel<Stages...>;

  template <class... Stages>
  static PassCost cost(const PlannedGpu& gpu, const Kernel<Stages...>& kernel) {
    return detail::cuda::cost_with(detail::cuda::KernelMenu::of<Stages...>(), {.max_cluster = gpu.max_cluster},
                                   pass_of(kernel));
  }

  template <class... Stages>
  static void run(const PlannedGpu& gpu, const Kernel<Stages...>& kernel) {
    using namespace detail::cuda;
    const detail::Pass& pass = pass_of(kernel);
    const PassCost taken = cost(gpu, kernel);
    tally.kernels += taken.kernels;
    tally.temporary_bytes += taken.temporary_bytes;

    const DeviceProfile profile{.max_cluster = gpu.max_cluster};
    if (suits_window_kernel(pass)) return;
    if (has_direct_kernel<Stages...> && DirectPlan(pass, profile, direct_types<Stages...>).is_chosen) return;
    if (has_row_kernel<Stages...> && RowPlan::of(pass, profile, row_types<Stages...>)) return;
    TileLaunch<max_tile_words> parameter;
    const auto plan = LaunchPlan::of(pass, profile, command_types<Stages...>);
    const bool spills = plan->write_scalars(parameter, pass, tile_words_of<Stages...>) == nullptr;
    tally.kernels += spills ? 1 : 0;
  }
};

namespace {

template <class T = float>
tk::Tensor<T, PlannedGpu> input(const Shape& shape, PlannedGpu gpu = {}) {
  return tk::empty<T>(shape, gpu);
}

void check_one_kernel(const tk::Explanation& plan) {
  INFO(plan.account);
  CHECK(plan.kernels == 1);
  CHECK(plan.temporary_bytes == 0);
}

/// What `explain` cannot tell: the cost of writing into existing tensors.
template <class Write>
tk::Explanation cost_of(const Write& write) {
  tally = {};
  write();
  return tally;
}

bool uses_clusters(const tk::Explanation& plan) { return plan.account.find("clusters") != std::string::npos; }

TEST_CASE("formulas over rows are one kernel on the GPU", "[plan]") {
  for (const Shape& shape : {Shape{512, 4096}, Shape{70000, 3}, Shape{8, 100, 769}, Shape{1, 50000}}) {
    CAPTURE(shape);
    const auto x = input(shape), w = input({x.size(-1)});
    check_one_kernel(tk::explain(formulas::softmax(x)));
    check_one_kernel(tk::explain(formulas::softmax(input<tk::bfloat16>(shape))));
    check_one_kernel(tk::explain(formulas::min_max_scaled(x)));
    check_one_kernel(tk::explain(formulas::add_and_norm(x, input(shape), w)));
    check_one_kernel(tk::explain(formulas::quantized(x)));
    check_one_kernel(tk::explain(tk::layer_norm(x, w.shape(), w, input(w.shape()))));
  }
  check_one_kernel(tk::explain(formulas::softmax(input({16, 21, 64, 64}), 1)));
  check_one_kernel(tk::explain(tk::group_norm(input({16, 128, 32, 32}), 32, input({128}), input({128}))));
  check_one_kernel(tk::explain(formulas::rotary(input({512, 32, 128}), input({512, 1, 128}), input({512, 1, 128}))));
}

TEST_CASE("a pass gets the kernel that suits its size, its work and its alignment", "[plan]") {
  const auto names = [](const tk::Explanation& plan, const char* kernel) {
    return plan.account.find(kernel) != std::string::npos;
  };
  CHECK(names(tk::explain(tk::softmax(input({32, 1024}), 1)), "direct kernel"));
  CHECK(names(tk::explain(tk::mean(input({2048, 512}), 0)), "direct kernel"));
  CHECK(names(tk::explain(formulas::softmax(input<tk::bfloat16>({65536, 4096}))), "tile kernel"));
  const auto windows = tk::pad(input({64, 112, 112}), {1, 1, 1, 1}).unfold(1, 3, 2).unfold(2, 3, 2);
  CHECK(names(tk::explain(tk::amax(windows, {3, 4})), "window kernel"));

  const auto loss_plan = [](std::int64_t classes) {
    const auto targets = input<std::int64_t>({8192});
    return tk::explain(tk::lazy_value_and_grad([&](const auto& v) { return tk::cross_entropy(v, targets); },
                                               input<tk::bfloat16>({8192, classes})));
  };
  const auto logits = input({1 << 24});
  const auto pointwise_loss = [&](const auto& v) { return tk::mean(tk::sigmoid(v * logits) * tk::tanh(v)); };
  CHECK(names(tk::explain(tk::lazy_value_and_grad(pointwise_loss, input({1 << 24}))), "row kernel"));
  CHECK(names(loss_plan(128256), "128256], row kernel"));
  CHECK(names(loss_plan(50256), "50256], tile kernel"));
  CHECK(names(loss_plan(50257), "50257], tile kernel"));
}

TEST_CASE("only a program of many like steps outgrows the kernel's parameter", "[plan]") {
  const auto launches = [](const auto& formulas) { return cost_of([&] { tk::eval(formulas); }).kernels; };
  for (const Shape& shape : {Shape{512, 4096}, Shape{70000, 3}, Shape{8, 100, 769}, Shape{5, 131072}}) {
    CAPTURE(shape);
    const auto x = input(shape), w = input({x.size(-1)});
    CHECK(launches(formulas::softmax(x)) == 1);
    CHECK(launches(tk::softmax(x, -1)) == 1);
    CHECK(launches(formulas::min_max_scaled(x)) == 1);
    CHECK(launches(formulas::quantized(x)) == 1);
    CHECK(launches(tk::rms_norm(x, w.shape(), w)) == 1);
  }
  CHECK(launches(formulas::softmax(input({2049, 4392}), 0)) == 1);
  CHECK(launches(tk::group_norm(input({16, 128, 32, 32}), 32, input({128}), input({128}))) == 1);

  const auto pair = [] { return input({1000}) + input({1000}); };
  CHECK(launches(std::tuple{pair(), pair()}) == 1);
  CHECK(launches(std::tuple{pair(), pair(), pair(), pair(), pair(), pair(), pair(), pair()}) == 2);
}

TEST_CASE("a norm's gradients share one reading, and `explain` names the kernel", "[plan]") {
  const auto x = input<tk::bfloat16>({32768, 768}), w = input<tk::bfloat16>({768});
  const auto norm = [](const auto& v, const auto& weight) { return tk::rms_norm(v, weight.shape(), weight); };
  const tk::Explanation plan = tk::explain(tk::vjp(norm, input<tk::bfloat16>(x.shape()), x, w));
  INFO(plan.account);
  CHECK(plan.account.find("row kernel") != std::string::npos);
  CHECK(plan.account.find("tensors read: 3") != std::string::npos);
  CHECK(plan.temporary_bytes < static_cast<std::size_t>(x.numel()));
  CHECK(tk::explain(x + w).account.find("tile kernel") != std::string::npos);

  const auto scrambled = input({4, 4, 4, 4, 4, 64}).permute({4, 3, 2, 1, 0, 5});
  const std::string slow = tk::explain(tk::roll(scrambled, 1, 5)).account;
  CHECK(slow.find("slow, since the row kernel cannot take more than five dimensions") != std::string::npos);
}

TEST_CASE("a short reduction inside another stays on chip", "[plan]") {
  check_one_kernel(tk::explain(formulas::nearest_centroid(input({4096, 16}), input({64, 16}))));
  check_one_kernel(tk::explain(formulas::nearest_centroid(input({1000000, 16}), input({64, 16}))));
  for (const int64_t bodies : {64, 300, 1024, 5000, 65536}) {
    check_one_kernel(tk::explain(formulas::accelerations(input({bodies, 3}), input({bodies}))));
  }
}

TEST_CASE("long rows go to clusters where there are any, and otherwise to several kernels", "[plan]") {
  const auto plan = [](int64_t length, int max_cluster) {
    return tk::explain(formulas::softmax(input({256, length}, {max_cluster})));
  };
  CHECK(!uses_clusters(plan(4096, 8)));
  check_one_kernel(plan(4096, 1));
  CHECK(uses_clusters(plan(131072, 8)));
  check_one_kernel(plan(131072, 8));
  for (const tk::Explanation& staged : {plan(131072, 1), plan(4'000'000, 8)}) {
    INFO(staged.account);
    CHECK(!uses_clusters(staged));
    CHECK(staged.kernels > 1);
  }
  CHECK(plan(131072, 1).temporary_bytes < 256 * 131072 / 100);
  CHECK(plan(4'000'000, 8).temporary_bytes < 256 * 4'000'000 / 1000);
}

TEST_CASE("long rows are read twice if a cluster of tiles would have to pass values on", "[plan]") {
  const auto plan = [](const Shape& shape) {
    const auto w = input<tk::half>({shape[1]});
    return tk::explain(tk::silu(tk::group_norm(input<tk::half>(shape), 32, w, w)));
  };
  check_one_kernel(plan({64, 320, 16, 16}));
  const tk::Explanation twice = plan({64, 320, 64, 64});
  INFO(twice.account);
  CHECK(!uses_clusters(twice));
  CHECK(twice.temporary_bytes < 64 * 320 * 64 * 64 / 100);
}

TEST_CASE("columns are held in wide runs only if that leaves tiles enough", "[plan]") {
  const auto account = [](int64_t width) { return tk::explain(formulas::softmax(input({400, width}), 0)).account; };
  CHECK(account(300'000).find("tiles of [400, 64]") != std::string::npos);
  CHECK(account(1024).find("tiles of [400, 16]") != std::string::npos);
}

TEST_CASE("partial results take under 1% of the input, whatever its size", "[plan]") {
  for (const int64_t count : {int64_t{1} << 24, int64_t{1} << 28, int64_t{1} << 33}) {
    for (const int64_t outputs : {1, 3, 150, 4096}) {
      for (const int dim : {0, 1}) {
        const auto x =
            input<tk::bfloat16>(dim == 0 ? Shape{count / outputs, outputs} : Shape{outputs, count / outputs});
        const tk::Explanation plan = tk::explain(tk::var_mean(x, dim));
        CAPTURE(x.shape(), plan.account);
        CHECK(static_cast<int64_t>(plan.temporary_bytes) < 2 * count / 100);
      }
    }
  }
}

TEST_CASE("a costly reduction of few columns fills the device", "[plan]") {
  const auto costly = tk::softplus(tk::erf(tk::sin(input({100'000, 50}))));
  const std::string account = tk::explain(tk::var(costly, 0)).account;
  const std::string split = "reduction split ";
  CAPTURE(account);
  REQUIRE(account.find(split) != std::string::npos);
  CHECK(std::stoi(account.substr(account.find(split) + split.size())) > 3 * 132);
}

TEST_CASE("writing in place takes a full-size temporary only if it must", "[plan]") {
  const Shape shape{1024, 1024};
  const auto x = input(shape), m = input(shape), v = input(shape), grad = input(shape), w = input({1024});
  constexpr std::size_t full = sizeof(float) << 20;
  check_one_kernel(cost_of([&] { tk::assign(tk::tie(x, m, v), formulas::adam_step(x, m, v, grad)); }));
  check_one_kernel(cost_of([&] { tk::assign(tk::tie(m, x), formulas::add_and_norm(x, m, w)); }));
  check_one_kernel(cost_of([&] { x.assign(formulas::softmax(x)); }));
  check_one_kernel(cost_of([&] { tk::assign(tk::tie(x, m), m, x); }));
  check_one_kernel(cost_of([&] { x.slice(1, 0, tk::end, 2) += x.slice(1, 1, tk::end, 2); }));
  check_one_kernel(cost_of([&] { x.slice(1, 0, 512) += x.slice(1, 512).flip(0); }));
  CHECK(cost_of([&] { x.assign(formulas::doubly_centred(x)); }).temporary_bytes < full / 40);
  CHECK(cost_of([&] { x -= tk::sum(x.transpose(0, 1), 0); }).temporary_bytes < full / 40);
  CHECK(cost_of([&] { x[3].assign(tk::sum(x, 1)); }).temporary_bytes < full / 40);
  CHECK(cost_of([&] { x += x.transpose(0, 1); }).temporary_bytes == full);
}

TEST_CASE("a value that a later pass must store is stored by the first that computes it", "[plan]") {
  const auto step = [](const auto& e) { return (e + 1).reshape(e.shape()); };
  const auto x = input({64, 64}), out = input({64, 64});
  const auto third = step(step(step(x)));
  // A reduction that is read backwards ends a pass, and no pass may hold the whole chain.
  const auto e = step(step(third)) + tk::sum(third, 0).flip(0);
  const auto can_fuse = [](const void* /*backend*/, const tk::detail::Pass& pass) { return pass.steps.size() <= 4; };
  const tk::detail::Request request = tk::detail::request_for(e, tk::detail::access_of("test", out));
  int steps = 0;
  tk::detail::Plan("test", &request, 1, {nullptr, can_fuse, std::nullopt})
      .for_each_pass([&](const tk::detail::Pass& pass) { steps += pass.steps.size(); });
  CHECK(steps == 7);
}

TEST_CASE("a new result may lie at the address of an empty input", "[plan]") {
  const auto x = input({8});
  auto* const next_allocation = reinterpret_cast<float*>(reinterpret_cast<std::uintptr_t>(x.data()) + allocation_pitch);
  const auto nothing = tk::from_blob(next_allocation, {0}, x.backend());
  tally = {};
  CHECK(tk::eval(tk::cat({x, nothing})).data() == next_allocation);
  CHECK(tally.kernels == 1);
}

struct RandomView {
  Shape shape;
  tk::detail::Access access;
  std::set<int64_t> reach{0};

  explicit RandomView(std::mt19937& random) {
    const auto between = [&](int low, int high) { return low + static_cast<int>(random() % 1024) % (high - low + 1); };
    for (int rank = between(0, 4); rank > 0; --rank) {
      shape.push_back(between(0, 20) == 0 ? 0 : between(1, 4));
      access.strides.push_back(between(-12, 12));
    }
    access.size = static_cast<std::uint8_t>(1 << between(0, 3));
    access.origin = (1024 + between(0, 80)) / access.size;
    for (int indexed = between(0, 4) == 0 ? between(1, 2) : 0; indexed > 0; --indexed) {
      const int64_t stride = between(-6, 6), extent = between(1, 3);
      access.reach.add(stride, extent);
      for (const int64_t offset : std::set(reach)) {
        for (int64_t i = 0; i < extent; ++i) reach.insert(offset + i * stride);
      }
    }
  }

  std::multiset<int64_t> elements() const {
    std::multiset<int64_t> found;
    for (int64_t flat = 0; flat < shape.numel(); ++flat) {
      int64_t at = access.origin, rest = flat;
      for (int d = 0; d < shape.size(); rest /= shape[d++]) at += rest % shape[d] * access.strides[d];
      found.insert(at);
    }
    return found;
  }

  std::set<int64_t> bytes() const {
    std::set<int64_t> found;
    for (const int64_t at : elements()) {
      for (const int64_t offset : reach) {
        for (int byte = 0; byte < access.size; ++byte) found.insert((at + offset) * access.size + byte);
      }
    }
    return found;
  }
};

TEST_CASE("the test for overlap agrees with brute force", "[plan]") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  constexpr int trials = 20000;
  int shared = 0, repeating = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const RandomView a(random), b(random);
    const std::set<int64_t> bytes = a.bytes();
    bool shares = false, repeats = false;
    for (const int64_t byte : b.bytes()) shares |= bytes.contains(byte);
    const std::multiset<int64_t> elements = a.elements();
    for (const int64_t at : elements) repeats |= elements.count(at) > 1;
    if (tk::detail::may_overlap(a.access, a.shape, b.access, b.shape) != shares ||
        tk::detail::may_overlap_itself(a.shape, a.access.strides) != repeats) {
      FAIL("trial " << trial << ": " << a.shape << a.access.strides << " and " << b.shape << b.access.strides);
    }
    shared += shares;
    repeating += repeats;
  }
  // Both answers were common.
  CHECK((shared > trials / 10 && shared < trials * 9 / 10));
  CHECK((repeating > trials / 10 && repeating < trials * 9 / 10));
}

TEST_CASE("interleaved views of a large tensor are told apart", "[plan]") {
  const auto x = input({4000, 3000, 6});
  check_one_kernel(cost_of([&] { x.select(2, 0) += x.select(2, 5).flip({0, 1}); }));
  check_one_kernel(cost_of([&] { x.slice(1, 0, 1500) += x.slice(1, 1500); }));
  check_one_kernel(cost_of([&] { x.slice(0, 0, tk::end, 2) += x.slice(0, 1, tk::end, 2).flip(1); }));
}

}  // namespace
