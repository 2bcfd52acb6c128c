#pragma once

// The CUDA back end's entry points. Its folders are layers, each of which includes only those before it:
//
//   plan/        plain C++ that chooses a kernel for a pass, and turns the pass into a grid and a program for it
//   kernels/     the tile kernel and the row kernel, which interpret those programs, and smaller kernels beside them
//   runtime/     devices, streams, memory and launches
//   algorithms/  scans, sorts, scatters, sums by key and matrix products, which have their own kernels
//
// Running a pass looks up its cached plan, fills in addresses and scalars, and launches on the current stream.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/kernels/direct_kernel.cuh>
#include <tensorkit/backend/cuda/kernels/flat_kernel.cuh>
#include <tensorkit/backend/cuda/kernels/list_kernel.cuh>
#include <tensorkit/backend/cuda/kernels/merge_kernel.cuh>
#include <tensorkit/backend/cuda/kernels/row_kernel.cuh>
#include <tensorkit/backend/cuda/kernels/spill_kernel.cuh>
#include <tensorkit/backend/cuda/kernels/tile_kernel.cuh>
#include <tensorkit/backend/cuda/kernels/window_kernel.cuh>
#include <tensorkit/backend/cuda/plan/dispatch.hpp>
#include <tensorkit/backend/cuda/plan/launch_plan.hpp>
#include <tensorkit/backend/cuda/plan/list_plan.hpp>
#include <tensorkit/backend/cuda/runtime/copy.cuh>
#include <tensorkit/backend/cuda/runtime/faults.cuh>
#include <tensorkit/backend/cuda/runtime/launch.cuh>
#include <tensorkit/backend/cuda/runtime/memory.cuh>
#include <tensorkit/backend/cuda/runtime/pinned.cuh>
#include <tensorkit/backend/cuda/runtime/runtime.cuh>
#include <tensorkit/backend/cuda/runtime/stream.cuh>
#include <tensorkit/backend/kernel.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/plan/flat.hpp>

namespace tensorkit {
namespace detail::cuda {

/// Registers this back end at start-up, so that files which were not compiled by nvcc can count devices and pin memory.
inline const bool is_linked = [] {
  cuda_hooks = {&count_devices, &allocate_pinned, &borrow_pinned};
  return true;
}();

template <class Stage>
KernelHandle* merge_kernel_of() {
  if constexpr (Stage::reduces) {
    return handle_of<&merge_kernel<typename Stage::value_type, typename Stage::Reducer>>();
  } else {
    return nullptr;
  }
}

/// The kernels of one evaluation.
struct Kernels {
  const CommandTypes& tile_types;
  KernelHandle* tile;
  KernelHandle* spill;
  KernelMenu menu;
  /// These are null unless they are on the menu. The direct kernels are those of elements and of vectors.
  KernelHandle* row;
  KernelHandle* direct[2];
  /// One for each stage, which is null for a map.
  KernelHandle* const* merges;
};

/// What the launch of a pass needs besides its plan, whichever kernel it gets. The functions are not inlined, so that
/// they are compiled once for all three.
struct LaunchScope {
  Guard guard;
  /// Where failed checks are reported.
  Fault* fault;
  /// The scratch memory for partial results, and its address.
  std::shared_ptr<Storage> scratch;
  std::int64_t partials;

  [[gnu::noinline]] LaunchScope(int device, const Pass& pass, std::size_t partial_bytes) {
    bool reports = pass.is_guarded;
    for (const Step& step : pass.steps) reports |= step.info->outline.can_fault;
    Fault* const of_stream = reports ? FaultTable::instance().for_current_stream(device) : nullptr;
    guard = {pass.is_guarded ? pass.fault : nullptr, of_stream};
    fault = pass.fault ? pass.fault : of_stream;
    if (partial_bytes > 0) scratch = allocate_on_device(device, partial_bytes);
    partials = reinterpret_cast<std::intptr_t>(scratch ? scratch->data() : nullptr);
  }

  /// Launches a merge kernel for each split reduction.
  [[gnu::noinline]] void merge(int device, const Pass& pass, const Merges& merges, const Kernels& kernels) const {
    merges.for_each(pass, partials, [&](const Step& step, MergeLaunch& launch, std::int64_t blocks) {
      launch.guard = guard;
      kernels.merges[kernels.tile_types.stages.index_of(step)]->launch(device, {blocks, tuning::merge_threads},
                                                                       &launch);
    });
  }
};

/// Launches one kernel for a pass, and then any merges. It is not a template and is not inlined, so that it is compiled
/// once for all expressions.
[[gnu::noinline]] inline void run_pass(int device, const Pass& pass, const Kernels& kernels) {
  const DeviceScope on_device(device);
  DeviceProfile gpu = device_state(device).profile;
  const auto on_direct = [&](const DirectPlan& plan) {
    const LaunchScope scope(device, pass, static_cast<std::size_t>(plan.partial_bytes));
    DirectLaunch<max_direct_record_bytes> parameter;
    parameter.grid = plan.grid;
    parameter.grid.guard = scope.guard;
    parameter.grid.fault = scope.fault;
    plan.write(parameter.records, scope.partials);
    kernels.direct[plan.lanes > 1 ? 1 : 0]->launch(
        device, {plan.blocks, plan.threads, plan.shared_bytes, plan.grid.cluster}, &parameter);
    scope.merge(device, pass, plan.merges, kernels);
  };
  const auto on_rows = [&](const std::shared_ptr<const RowPlan>& plan) {
    const LaunchScope scope(device, pass, static_cast<std::size_t>(plan->launch.partial_bytes));
    RowLaunch<max_row_program_bytes> parameter;
    parameter.guard = scope.guard;
    plan->program.fill(parameter.program, pass, scope.partials, scope.fault);
    kernels.row->launch(device,
                        {plan->launch.blocks, plan->choice.threads, plan->launch.shared_bytes, plan->choice.cluster},
                        &parameter);
    scope.merge(device, pass, plan->program.merges, kernels);
  };
  const auto on_tiles = [&] {
    gpu.has_bulk_copies &= kernels.tile->is_modern(device);
    const std::shared_ptr<const LaunchPlan> plan = LaunchPlan::of(pass, gpu, kernels.tile_types);
    if (plan->blocks == 0) return;
    const LaunchScope scope(device, pass, plan->partial_bytes);
    TileLaunch<max_tile_words> parameter;
    parameter.guard = scope.guard;
    std::shared_ptr<Storage> spilled;
    if (std::byte* const program = plan->write_scalars(parameter, pass, kernels.tile_types.words)) {
      plan->write_program(program, pass, scope.partials, scope.fault);
    } else {
      ProgramSpill spill;
      spilled = allocate_on_device(device, static_cast<std::size_t>(spill.bytes = plan->program_bytes()));
      parameter.spilled = spill.to = static_cast<std::byte*>(spilled->data());
      plan->write_program(spill.program, pass, scope.partials, scope.fault);
      kernels.spill->launch(device, {1, tuning::plain_threads}, &spill);
    }
    kernels.tile->launch(device, {plan->blocks, plan->threads, plan->shared_bytes, plan->cluster}, &parameter);
    scope.merge(device, pass, plan->merges, kernels);
  };
  // Each parameter above has its greatest size, of which a kernel takes as much as it has room for.
  kernels.menu.choose(pass, gpu, on_direct, on_rows, on_tiles);
}

/// Launches the window kernel if the pass is one step of this type that suits it.
template <class Stage>
bool ran_windows([[maybe_unused]] int device, [[maybe_unused]] const Pass& pass) {
  if constexpr (has_window_kernel(describe_stage<Stage>())) {
    if (!are_one_type(*pass.steps[0].info, stage_info<Stage>) || !suits_window_kernel(pass)) return false;
    const DeviceScope scope(device);
    typename WindowStage<Stage>::Launch launch{};
    plan_windows(pass, launch.grid, launch.slots, launch.params);
    if (pass.is_guarded) launch.grid.guard = {pass.fault, FaultTable::instance().for_current_stream(device)};
    handle_of<&window_kernel<Stage>>()->launch(
        device, {divide_up(launch.grid.threads, tuning::plain_threads), tuning::plain_threads}, &launch);
    return true;
  } else {
    return false;
  }
}

/// Launches the list kernel, and launches it again to merge the partials if it has reductions.
inline void launch_list(int device, KernelHandle& kernel, ListLaunch& parameter) {
  const DeviceScope scope(device);
  const int blocks = parameter.first_block[parameter.entry_count];
  const auto bytes = static_cast<std::size_t>(parameter.program.partial_bytes * blocks);
  const std::shared_ptr<Storage> partials = bytes > 0 ? allocate_on_device(device, bytes) : nullptr;
  parameter.partials = reinterpret_cast<std::intptr_t>(partials ? partials->data() : nullptr);
  parameter.merges = 0;
  kernel.launch(device, {blocks, tuning::list_threads, parameter.program.shared_bytes}, &parameter);
  if (!partials) return;
  parameter.merges = 1;
  kernel.launch(device, {parameter.entry_count, tuning::list_threads, parameter.program.shared_bytes}, &parameter);
}

}  // namespace detail::cuda

template <>
struct backend_traits<Cuda> {
  static std::string name(const Cuda& gpu) { return "cuda:" + std::to_string(gpu.device); }

  static std::shared_ptr<Storage> allocate(const Cuda& gpu, std::size_t bytes) {
    return detail::cuda::allocate_on_device(gpu.device, bytes);
  }

  static std::shared_ptr<Storage> borrow(const Cuda& gpu, const std::shared_ptr<Storage>& owner) {
    return detail::cuda::borrow_on_device(gpu.device, owner);
  }

  static void upload(const Cuda& gpu, void* to, const void* from, std::size_t bytes) {
    detail::cuda::upload_to_device(gpu.device, to, from, bytes);
  }

  static void download(const Cuda& gpu, void* to, const void* from, std::size_t bytes) {
    detail::cuda::download_from_device(gpu.device, to, from, bytes);
  }

  static void copy_async(const Cuda& gpu, void* to, const void* from, std::size_t bytes, const Storage& host) {
    detail::cuda::copy_pinned(gpu.device, to, from, bytes, host);
  }

  static void synchronize(const Cuda& gpu) {
    const detail::cuda::DeviceScope scope(gpu.device);
    detail::cuda::refuse_capture(gpu.device, "waiting for the stream");
    detail::cuda::check(cudaStreamSynchronize(current_stream()), "waiting for the stream");
    detail::cuda::FaultTable::instance().throw_pending(gpu.device, true);
  }

  static void check_errors(const Cuda& gpu) {
    const detail::cuda::DeviceScope scope(gpu.device);
    if (!detail::cuda::is_capturing(current_stream())) {
      const cudaError_t status = cudaStreamQuery(current_stream());
      if (status != cudaErrorNotReady) detail::cuda::check(status, "earlier work on the stream");
    }
    detail::cuda::FaultTable::instance().throw_pending(gpu.device, false);
  }

  static bool is_capturing(const Cuda& gpu) {
    detail::cuda::require_device(gpu.device);
    return detail::cuda::is_current_stream_capturing(gpu.device);
  }

  static std::shared_ptr<Storage> new_fault_record(const Cuda& gpu) {
    const detail::cuda::DeviceScope scope(gpu.device);
    std::shared_ptr<Storage> record = allocate(gpu, sizeof(detail::Fault));
    detail::cuda::check(cudaMemsetAsync(record->data(), 0, sizeof(detail::Fault), current_stream()), "clearing memory");
    return record;
  }

  static bool can_fuse(const Cuda& gpu, const detail::Pass& pass) {
    return detail::cuda::fits_a_kernel(pass, detail::cuda::device_state(gpu.device).profile);
  }

  /// An evaluation without a row kernel gets the same answers from this, and then compiles no search for its layouts.
  static bool can_fuse_few_types(const Cuda& gpu, const detail::Pass& pass) {
    return detail::cuda::fuses_in_tiles(pass, detail::cuda::device_state(gpu.device).profile);
  }

  template <class... Stages>
  static constexpr bool are_few_types = !detail::cuda::has_row_kernel<Stages...>;

  static std::uint64_t plan_key(const Cuda& gpu) { return detail::cuda::device_state(gpu.device).profile.key(); }

  template <class... Stages>
  static PassCost cost(const Cuda& gpu, const Kernel<Stages...>& kernel) {
    return detail::cuda::cost_with(detail::cuda::KernelMenu::of<Stages...>(),
                                   detail::cuda::device_state(gpu.device).profile, pass_of(kernel));
  }

  template <class F>
  static bool run_flat(const Cuda& gpu, const detail::FlatMap& map) {
    using namespace detail::cuda;
    if (map.count > tuning::max_flat_elements) return false;
    FlatLaunch<F::outline.slots, F::outline.params> launch{map.count, map.out, {}, {}};
    for (int s = 0; s < F::outline.slots; ++s) launch.slots[s] = map.slots[s];
    for (int w = 0; w < F::outline.params; ++w) launch.params[w] = map.params[w];
    const DeviceScope scope(gpu.device);
    handle_of<&flat_kernel<F>>()->launch(
        gpu.device, {detail::divide_up(map.count, tuning::flat_threads), tuning::flat_threads}, &launch);
    return true;
  }

  template <class... Stages>
  static void run(const Cuda& gpu, const Kernel<Stages...>& kernel) {
    using namespace detail::cuda;
    if ((ran_windows<Stages>(gpu.device, pass_of(kernel)) || ...)) return;
    KernelHandle* const merges[] = {merge_kernel_of<Stages>()...};
    Kernels kernels{command_types<Stages...>,
                    handle_of<&tile_kernel<Stages...>>(),
                    handle_of<&spill_kernel<>>(),
                    KernelMenu::of<Stages...>(),
                    nullptr,
                    {},
                    merges};
    if constexpr (has_direct_kernel<Stages...>) {
      kernels.direct[0] = handle_of<&direct_kernel<1, Stages...>>();
      kernels.direct[1] = handle_of<&direct_kernel<direct_lanes_of<Stages...>, Stages...>>();
    }
    if constexpr (has_row_kernel<Stages...>) kernels.row = handle_of<&row_kernel<Stages...>>();
    run_pass(gpu.device, pass_of(kernel), kernels);
  }

  template <class... Stages>
  static void run_instances(const Cuda& gpu, std::span<const detail::Instances> passes,
                            detail::TypeSet<Stages...> /*stages*/) {
    using namespace detail::cuda;
    for_each_list_launch(
        passes, detail::stage_table<Stages...>,
        [&](ListLaunch& parameter) { launch_list(gpu.device, *handle_of<&list_kernel<Stages...>>(), parameter); },
        [&](const detail::Pass& pass) { run(gpu, Kernel<Stages...>(pass)); });
  }
};

}  // namespace tensorkit
