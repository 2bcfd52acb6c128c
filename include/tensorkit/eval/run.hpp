#pragma once

// Plans a list of requests and runs the plan on a back end.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#include <tensorkit/backend/backend.hpp>
#include <tensorkit/backend/kernel.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/eval/profile.hpp>
#include <tensorkit/expr/stage.hpp>
#include <tensorkit/plan/plan.hpp>

namespace tensorkit::detail {

/// A back end that does not say otherwise gets one stage at a time.
template <class B>
FusionJudge fusion_judge(const B& backend) {
  return {&backend, [](const void* erased, const Pass& pass) {
            if constexpr (requires { backend_traits<B>::can_fuse(backend, pass); }) {
              return backend_traits<B>::can_fuse(*static_cast<const B*>(erased), pass);
            } else {
              return false;
            }
          }};
}

template <class B>
PassCost cost_of(const B& backend, const Pass& pass) {
  if (pass.steps[0].info->engine) return {.strategy = "another library"};
  if constexpr (requires { backend_traits<B>::cost(backend, pass); }) {
    return backend_traits<B>::cost(backend, pass);
  } else {
    return {.strategy = "one stage"};
  }
}

template <class B>
using PassRunner = void (*)(const B& backend, const Pass& pass);

template <class B, class... Stages>
void run_pass(const B& backend, const Pass& pass) {
  backend_traits<B>::run(backend, Kernel<Stages...>(pass));
}

template <class B, class... Stages>
constexpr PassRunner<B> runner_for(TypeSet<Stages...> /*stages*/) {
  return &run_pass<B, Stages...>;
}

/// Copies the bits of elements of T's size.
template <class T>
using CopyStage = MapStage<Slot<SignedOf<sizeof(T)>>>;

/// How to move an output that had to go to a temporary.
template <class B>
struct Copier {
  const StageInfo* info;
  PassRunner<B> run;
};

template <class T, class B>
inline constexpr Copier<B> copier_of{&stage_info<CopyStage<T>>, &run_pass<B, CopyStage<T>>};

template <class B>
void copy_bits(const char* op, const B& backend, const Shape& shape, const Binding& from, const Access& to,
               const Copier<B>& copier);

/// `copiers` has one for each request, and is null if the targets overlap no input.
template <class B>
[[gnu::noinline]] void run_requests(const char* op, const B& backend, const Request* requests, int count,
                                    PassRunner<B> run, const Copier<B>* copiers) {
  Plan plan(op, requests, count, fusion_judge(backend), copiers ? Outputs::existing : Outputs::fresh);
  std::shared_ptr<Storage> temporaries;
  if (plan.temporary_bytes() > 0) {
    temporaries = backend_traits<B>::allocate(backend, plan.temporary_bytes());
    plan.bind(temporaries->data());
  }
  plan.note_uses();
  plan.for_each_pass([&](const Pass& pass) {
    const ProfiledRange range(pass);
    if (const auto engine = pass.steps[0].info->engine) return engine(&backend, pass);
    run(backend, pass);
  });
  for (const Plan::Diversion& diversion : plan.diversions()) {
    copy_bits(op, backend, diversion.shape, {diversion.from, temporaries}, diversion.to, copiers[diversion.output]);
  }
}

/// Between views that do not overlap.
template <class B>
void copy_bits(const char* op, const B& backend, const Shape& shape, const Binding& from, const Access& to,
               const Copier<B>& copier) {
  const Word no_words{};
  const Request request{copier.info, &shape, &from, &no_words, to};
  run_requests<B>(op, backend, &request, 1, copier.run, nullptr);
}

}  // namespace tensorkit::detail
