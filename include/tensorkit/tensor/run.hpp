#pragma once

// Plans a list of requests and runs the plan on a back end.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>

#include <tensorkit/backend/kernel.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/plan/plan.hpp>
#include <tensorkit/plan/survey.hpp>
#include <tensorkit/tensor/profile.hpp>

namespace tensorkit::detail {

using CanFuse = decltype(FusionPredicate::can_fuse);

/// A back end that does not say otherwise gets one stage at a time.
template <class B, bool HasFewTypes = false>
bool can_fuse_on([[maybe_unused]] const void* backend, [[maybe_unused]] const Pass& pass) {
  if constexpr (HasFewTypes) {
    return backend_traits<B>::can_fuse_few_types(*static_cast<const B*>(backend), pass);
  } else if constexpr (requires(const B& own) { backend_traits<B>::can_fuse(own, pass); }) {
    return backend_traits<B>::can_fuse(*static_cast<const B*>(backend), pass);
  } else {
    return false;
  }
}

/// The same for an evaluation that has no other types of stage than these.
template <class B, class... Stages>
constexpr CanFuse can_fuse_among(TypeSet<Stages...> /*stages*/) {
  constexpr bool are_few = requires { requires backend_traits<B>::template are_few_types<Stages...>; };
  return &can_fuse_on<B, are_few>;
}

/// A back end that has `can_fuse` has its plans cached only if it also has `plan_key`.
template <class B>
FusionPredicate fusion_predicate(const B& backend, CanFuse can_fuse = &can_fuse_on<B>) {
  if constexpr (requires { backend_traits<B>::plan_key(backend); }) {
    return {&backend, can_fuse, backend_traits<B>::plan_key(backend)};
  } else if constexpr (requires(const Pass& pass) { backend_traits<B>::can_fuse(backend, pass); }) {
    return {&backend, can_fuse, std::nullopt};
  } else {
    return {&backend, can_fuse, 0};
  }
}

/// A back end whose choice of kernel depends on the evaluation's other stages is asked as it would be told to run.
template <class B, class... Stages>
PassCost cost_of(const B& backend, const Pass& pass, TypeSet<Stages...> /*stages*/) {
  if (pass.steps[0].info->engine) return {.strategy = "another library"};
  if constexpr (requires { backend_traits<B>::cost(backend, Kernel<Stages...>(pass)); }) {
    return backend_traits<B>::cost(backend, Kernel<Stages...>(pass));
  } else if constexpr (requires { backend_traits<B>::cost(backend, pass); }) {
    return backend_traits<B>::cost(backend, pass);
  } else {
    return {.strategy = "one stage"};
  }
}

template <class B, class... Stages>
void run_pass(const void* backend, const Pass& pass) {
  backend_traits<B>::run(*static_cast<const B*>(backend), Kernel<Stages...>(pass));
}

template <class B, class... Stages>
constexpr PassRunner runner_for(TypeSet<Stages...> /*stages*/) {
  return &run_pass<B, Stages...>;
}

template <class B, class... Stages>
PassCost cost_of_pass(const void* backend, const Pass& pass) {
  return cost_of(*static_cast<const B*>(backend), pass, TypeSet<Stages...>{});
}

template <class B, class... Stages>
inline constexpr KernelSet kernel_set{stage_table<Stages...>, &run_pass<B, Stages...>, &cost_of_pass<B, Stages...>};

/// The list of that one set. It is never freed, so copying the pointer counts nothing.
template <class B, class... Stages>
std::shared_ptr<const KernelSets> only_kernel_set(TypeSet<Stages...> /*stages*/) {
  static const auto* const sets = new KernelSets{&kernel_set<B, Stages...>};
  return {std::shared_ptr<void>(), sets};
}

/// Copies the bits of elements of T's size.
template <class T>
using CopyStage = MapStage<Slot<SignedOf<sizeof(T)>>>;

template <class T, class B>
inline constexpr Copier copier_of{&stage_info<CopyStage<T>>, &run_pass<B, CopyStage<T>>};

/// Between views that do not overlap. Nothing is copied if `fault` is given and has been set.
template <class B>
[[gnu::noinline]] void copy_bits(const char* op, const B& backend, const Shape& shape, const Binding& from,
                                 const Access& to, const Copier& copier, Fault* fault = nullptr) {
  const Param no_params{};
  const Request request{copier.info, &shape, &from, &no_params, to};
  Plan plan(op, &request, 1, fusion_predicate(backend, can_fuse_among<B>(TypeSet<CopyStage<int>>{})));
  plan.note_uses();
  plan.for_each_pass([&](Pass pass) {
    const ProfiledRange range(pass);
    pass.is_guarded = fault != nullptr;
    pass.fault = fault;
    copier.run(&backend, pass);
  });
}

/// A cleared record of failed checks, for a back end whose kernels cannot throw. Null for any other.
template <class B>
std::shared_ptr<Storage> new_fault_record([[maybe_unused]] const B& backend) {
  if constexpr (requires { backend_traits<B>::new_fault_record(backend); }) {
    return backend_traits<B>::new_fault_record(backend);
  } else {
    return nullptr;
  }
}

/// The memory for the temporaries of one evaluation, unless the back end has a `Workspace` of its own.
template <class B>
class AllocatedWorkspace {
 public:
  AllocatedWorkspace(const B& backend, std::size_t bytes)
      : storage_(bytes > 0 ? backend_traits<B>::allocate(backend, bytes) : nullptr) {}

  void* data() const { return storage_ ? storage_->data() : nullptr; }

 private:
  std::shared_ptr<Storage> storage_;
};

template <class B>
struct WorkspaceOf : std::type_identity<AllocatedWorkspace<B>> {};

template <class B>
  requires requires { typename backend_traits<B>::Workspace; }
struct WorkspaceOf<B> : std::type_identity<typename backend_traits<B>::Workspace> {};

template <class B>
[[gnu::noinline]] void run_plan(const char* op, const B& backend, const Request* requests, int count, PassRunner run,
                                CanFuse can_fuse = &can_fuse_on<B>) {
  Plan plan(op, requests, count, fusion_predicate(backend, can_fuse));
  const typename WorkspaceOf<B>::type temporaries(backend, plan.temporary_bytes());
  if (temporaries.data()) plan.bind(temporaries.data());
  const std::shared_ptr<Storage> record = plan.guards_any() ? new_fault_record(backend) : nullptr;
  auto* const fault = static_cast<Fault*>(record ? record->data() : nullptr);
  const auto log_writes = [&](bool guarded) {
    for (int r = 0; r < count; ++r) {
      if (requests[r].log && plan.guards(r) == guarded) requests[r].log->record(requests[r].target, *requests[r].shape);
    }
  };

  plan.note_uses();
  log_writes(false);  // beforehand, since a failed check may leave these half written
  plan.for_each_pass([&](Pass& pass) {
    const ProfiledRange range(pass);
    pass.fault = fault;
    const PassRunner engine = pass.steps[0].info->engine;
    (engine ? engine : pass.kernels ? pass.kernels->run : run)(&backend, pass);
  });
  for (const Writeback& writeback : plan.writebacks()) {
    copy_bits(op, backend, writeback.shape, {writeback.from, nullptr}, writeback.to, *requests[writeback.output].copier,
              fault);
  }
  log_writes(true);
}

/// Evaluates the requests, and makes the updates that they hold.
template <class B>
[[gnu::noinline]] void run_requests(const char* op, const B& backend, const Request* requests, int count,
                                    PassRunner run, CanFuse can_fuse = &can_fuse_on<B>) {
  Survey survey;
  for (int r = 0; r < count; ++r)
    survey.add(op, *requests[r].shape, requests[r].slots, requests[r].info->outline.slots);
  if constexpr (requires { backend_traits<B>::is_capturing(backend); }) {
    if (survey.has_fresh_draw && backend_traits<B>::is_capturing(backend)) {
      fail<ValueError>(op,
                       "a graph would repeat the same random numbers at each replay: give the random op a tensor "
                       "as its offset, and add to that tensor in the graph");
    }
  }
  if (survey.updates.empty()) return run_plan(op, backend, requests, count, run, can_fuse);
  (*survey.updates[0])->run(op, &backend, requests, count, run, survey.updates);
}

}  // namespace tensorkit::detail
