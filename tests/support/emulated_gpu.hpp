#pragma once

// A back end that runs all kernels but the tile kernel on the host, with the plans that a GPU would get. A stage that
// none of them takes runs alone, in a plain loop.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tensorkit/backend/cuda/plan/dispatch.hpp>
#include <tensorkit/backend/cuda/plan/list_plan.hpp>
#include <tensorkit/tensorkit.hpp>

#include "support/device_code_on_host.hpp"
#include "support/reference_backend.hpp"
#include "support/simt.hpp"

namespace testing {

struct EmulatedGpu {
  bool operator==(const EmulatedGpu&) const = default;
};

/// Few multiprocessors give small tensors the layouts of large ones.
inline constexpr tensorkit::detail::cuda::DeviceProfile small_gpu{
    .multiprocessors = 1, .preference = tensorkit::detail::cuda::DeviceProfile::Preference::row_kernel};

/// The device that is emulated, and the plans of the row kernels that have run.
inline tensorkit::detail::cuda::DeviceProfile emulated_profile = small_gpu;
inline std::vector<std::shared_ptr<const tensorkit::detail::cuda::RowPlan>> emulated_launches;
inline std::vector<tensorkit::detail::cuda::DirectGrid> emulated_direct_launches;
inline int emulated_list_launches = 0;
inline int emulated_window_launches = 0;
/// Whether passes are fused as on a GPU, also those that only the tile kernel or the list kernel could run.
inline bool emulates_all_fusion = false;

/// Emulates a device while it lives, and tells which kinds of launch have run on it.
class Emulation {
 public:
  explicit Emulation(const tensorkit::detail::cuda::DeviceProfile& profile, bool has_all_fusion = false) {
    emulated_profile = profile;
    emulates_all_fusion = has_all_fusion;
    emulated_launches.clear();
    emulated_direct_launches.clear();
  }

  Emulation(const Emulation&) = delete;
  Emulation& operator=(const Emulation&) = delete;
  ~Emulation() {
    emulated_profile = small_gpu;
    emulates_all_fusion = false;
  }

  bool has_run_rows(const auto& predicate) const {
    return std::ranges::any_of(emulated_launches, [&](const auto& plan) { return predicate(*plan); });
  }

  bool has_run_direct(const auto& predicate) const { return std::ranges::any_of(emulated_direct_launches, predicate); }
};

}  // namespace testing

template <>
struct tensorkit::backend_traits<testing::EmulatedGpu> {
  using Gpu = testing::EmulatedGpu;
  using Plain = backend_traits<testing::Reference>;

  static std::string name(const Gpu& /*gpu*/) { return "emulated"; }
  static std::shared_ptr<Storage> allocate(const Gpu& /*gpu*/, std::size_t bytes) { return Plain::allocate({}, bytes); }
  static void upload(const Gpu& /*gpu*/, void* to, const void* from, std::size_t bytes) {
    Plain::upload({}, to, from, bytes);
  }
  static void download(const Gpu& /*gpu*/, void* to, const void* from, std::size_t bytes) {
    Plain::download({}, to, from, bytes);
  }
  static void synchronize(const Gpu& /*gpu*/) {}

  static bool can_fuse(const Gpu& /*gpu*/, const detail::Pass& pass) {
    if (testing::emulates_all_fusion) return detail::cuda::fits_a_kernel(pass, testing::emulated_profile);
    return detail::cuda::RowSchedule::suits(detail::cuda::RowGraph(pass), testing::emulated_profile);
  }

  static std::uint64_t plan_key(const Gpu& /*gpu*/) {
    return testing::emulates_all_fusion ? ~testing::emulated_profile.key() : testing::emulated_profile.key();
  }

  template <class... Stages>
  static PassCost cost(const Gpu& /*gpu*/, const Kernel<Stages...>& kernel) {
    return detail::cuda::cost_with(detail::cuda::KernelMenu::of<Stages...>(), testing::emulated_profile,
                                   pass_of(kernel));
  }

  template <class... Stages>
  static void run(const Gpu& /*gpu*/, const Kernel<Stages...>& kernel) {
    using namespace detail::cuda;
    const detail::Pass& pass = pass_of(kernel);
    if ((ran_windows<Stages>(pass) || ...)) return;
    if constexpr (has_direct_kernel<Stages...>) {
      if (const DirectPlan plan(pass, testing::emulated_profile, direct_types<Stages...>); plan.is_chosen) {
        testing::emulated_direct_launches.push_back(plan.grid);
        return launch<Stages...>(pass, plan.partial_bytes, plan.merges, [&](detail::Fault* fault, std::int64_t at) {
          DirectLaunch<direct_record_bytes_of<Stages...>> parameter{plan.grid, {}};
          parameter.grid.fault = fault;
          plan.write(parameter.records, at);
          testing::simt::launch(plan.blocks, plan.threads, plan.grid.cluster, plan.shared_bytes, [&] {
            plan.lanes > 1 ? direct_kernel<direct_lanes_of<Stages...>, Stages...>(parameter)
                           : direct_kernel<1, Stages...>(parameter);
          });
        });
      }
    }
    if constexpr (has_row_kernel<Stages...>) {
      if (const auto plan = RowPlan::of(pass, testing::emulated_profile, row_types<Stages...>)) {
        testing::emulated_launches.push_back(plan);
        const auto launch_first = [&](detail::Fault* fault, std::int64_t partials) {
          RowLaunch<row_program_bytes_of<Stages...>> parameter{};
          if (plan->program.bytes.size() > int{sizeof(parameter.program)})
            throw std::logic_error("the program is too long");
          plan->program.fill(parameter.program, pass, partials, fault);
          testing::simt::launch(plan->launch.blocks, plan->choice.threads, plan->choice.cluster,
                                plan->launch.shared_bytes, [&] { row_kernel<Stages...>(parameter); });
        };
        return launch<Stages...>(pass, plan->launch.partial_bytes, plan->program.merges, launch_first);
      }
    }
    if (pass.steps.size() > 1) throw std::logic_error("no emulated kernel takes a " + detail::describe_pass(pass, {}));
    Plain::run({}, kernel);
  }

  template <class... Stages>
  static void run_instances(const Gpu& gpu, std::span<const detail::Instances> passes,
                            detail::TypeSet<Stages...> /*stages*/) {
    using namespace detail::cuda;
    const auto launch = [&](ListLaunch& parameter) {
      ++testing::emulated_list_launches;
      const int blocks = parameter.first_block[parameter.entry_count];
      const auto bytes = static_cast<std::size_t>(parameter.program.partial_bytes * blocks);
      const std::shared_ptr<Storage> partials = allocate({}, bytes);
      parameter.partials = reinterpret_cast<std::intptr_t>(partials->data());
      for (parameter.merges = 0; parameter.merges < (bytes > 0 ? 2 : 1); ++parameter.merges) {
        testing::simt::launch(parameter.merges != 0 ? parameter.entry_count : blocks, tuning::list_threads, 1,
                              parameter.program.shared_bytes, [&] { list_kernel<Stages...>(parameter); });
      }
    };
    for_each_list_launch(passes, detail::stage_table<Stages...>, launch,
                         [&](const detail::Pass& pass) { run(gpu, Kernel<Stages...>(pass)); });
  }

 private:
  /// Calls `launch_first(fault, partials)`, and then merges the partials.
  template <class... Stages, class Launch>
  static void launch(const detail::Pass& pass, std::int64_t partial_bytes, const detail::cuda::Merges& merges,
                     const Launch& launch_first) {
    const std::shared_ptr<Storage> scratch = allocate({}, static_cast<std::size_t>(partial_bytes));
    std::memset(scratch->data(), 0xff, static_cast<std::size_t>(partial_bytes));
    const auto partials = reinterpret_cast<std::intptr_t>(scratch->data());
    detail::Fault fault;
    launch_first(&fault, partials);
    merges.for_each(pass, partials, [&](const detail::Step& step, const auto& merge, std::int64_t blocks) {
      ((step.info == &detail::stage_info<Stages> ? run_merge<Stages>(merge, blocks) : void()), ...);
    });
    fault.throw_if_set();
  }

  template <class Stage>
  static bool ran_windows([[maybe_unused]] const detail::Pass& pass) {
    using namespace detail::cuda;
    if constexpr (has_window_kernel(detail::describe_stage<Stage>())) {
      if (pass.steps[0].info != &detail::stage_info<Stage> || !suits_window_kernel(pass)) return false;
      ++testing::emulated_window_launches;
      typename WindowStage<Stage>::Launch parameter{};
      plan_windows(pass, parameter.grid, parameter.slots, parameter.params);
      testing::simt::launch(detail::divide_up(parameter.grid.threads, tuning::plain_threads), tuning::plain_threads, 1,
                            0, [&] { window_kernel<Stage>(parameter); });
      return true;
    } else {
      return false;
    }
  }

  template <class Stage>
  static void run_merge([[maybe_unused]] const detail::cuda::MergeLaunch& merge, [[maybe_unused]] std::int64_t blocks) {
    if constexpr (Stage::reduces) {
      testing::simt::launch(blocks, detail::cuda::tuning::merge_threads, 1, 0, [&] {
        detail::cuda::merge_kernel<typename Stage::value_type, typename Stage::Reducer>(merge);
      });
    }
  }
};
