#pragma once

// A plan is the list of passes (fused kernels) of one evaluation, and the temporaries between them. Planning is the
// same for every back end, which is only asked whether a candidate pass fits its hardware. It has three phases:
//
//   graph.hpp      builds and simplifies the dataflow graph of the stages.
//   fusion.hpp     partitions the graph into groups, and orders them.
//   lowering.hpp   turns each group into a pass.
//
// Planning first tries the plain form of softmax, which is the cheaper one while a row fits on chip. If the sum then
// cannot share a pass with the maximum, planning starts again with the online form, which saves one read of the input.
//
// The result is a blueprint (blueprint.hpp), which is cached under the evaluation's signature (signature.hpp). A
// repeated evaluation so only walks its stages once, and patches addresses.

#include <cstddef>
#include <cstdint>
#include <memory>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/interval_index.hpp>
#include <tensorkit/core/overlap.hpp>
#include <tensorkit/core/partial_writes.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/blueprint.hpp>
#include <tensorkit/plan/cache.hpp>
#include <tensorkit/plan/fusion.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/pass.hpp>
#include <tensorkit/plan/signature.hpp>

namespace tensorkit::detail {

class Plan {
 public:
  [[gnu::noinline]] Plan(const char* op, const Request* requests, int count, FusionPredicate predicate)
      : parts_(split(requests, count)),
        signature_(parts_, reinterpret_cast<std::uintptr_t>(predicate.can_fuse), predicate.key.value_or(0)) {
    PlanCache* const cache = predicate.key ? PlanCache::of_this_thread() : nullptr;
    const std::shared_ptr<Blueprint>* const known = cache ? cache->find(signature_) : nullptr;
    // A blueprint has another owner if this evaluation runs inside one that uses it, as from a functor.
    if (known && known->use_count() == 1) {
      blueprint_ = *known;
      blueprint_->patch(signature_);
      return;
    }
    check_targets(op, requests, count);
    plan_anew(requests, predicate, known ? nullptr : cache);
  }

  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  [[gnu::noinline]] ~Plan() = default;

  /// Later evaluations may get the same passes, so `visit` may change nothing but `Pass::fault`.
  template <class Visit>
  void for_each_pass(const Visit& visit) {
    for (Pass& pass : blueprint_->passes) visit(pass);
  }

  const InlineVector<Writeback, 1>& writebacks() const { return blueprint_->writebacks; }

  /// Whether an output is written only if no index check fails.
  bool guards(int output) const { return blueprint_->guarded_outputs.contains(static_cast<Hash>(output)); }

  bool guards_any() const { return !blueprint_->guarded_outputs.empty(); }

  /// The size of the one block of memory that holds all temporaries.
  std::size_t temporary_bytes() const { return static_cast<std::size_t>(blueprint_->temporary_bytes); }

  /// Gives the temporaries their addresses in a block of `temporary_bytes()`.
  void bind(const void* block) { blueprint_->bind(block); }

  /// Owns the parameters of the steps that splitting has made. A copy of a pass that outlives the plan needs it.
  std::shared_ptr<const void> owner_of_parts() const { return parts_.owner; }

  /// Tells the storage of each input that work on it is about to be queued, so that it is not freed too early.
  void note_uses() const {
    for (const Storage* storage : signature_.storages()) storage->note_use();
  }

 private:
  [[gnu::cold]] void plan_anew(const Request* requests, FusionPredicate predicate, PlanCache* cache) {
    KernelCover cover(signature_.kernel_sets());
    if (!signature_.kernel_sets().empty()) predicate.cover = &cover;
    blueprint_ = std::make_shared<Blueprint>(parts_, requests, predicate);
    if (cache && blueprint_->record_patches(signature_)) cache->insert(blueprint_);
  }

  /// The requests, with those that read a piecewise stage split along its pieces.
  [[gnu::cold]] static RequestList split(const Request* requests, int count) {
    for (const Request* request = requests; request != requests + count; ++request) {
      for (const Binding* slot = request->slots; slot != request->slots + request->info->outline.slots; ++slot) {
        if (slot->source != Access::Source::stage || !slot->stage()->splitter) continue;
        return slot->stage()->splitter(requests, count);
      }
    }
    return {requests, count, nullptr};
  }

  /// Throws if two elements of the outputs may share an address, since the result would depend on the order of writes.
  [[gnu::cold]] static void check_targets(const char* op, const Request* requests, int count) {
    IntervalIndex<int> earlier;
    for (int r = 0; r < count; ++r) {
      const Request& request = requests[r];
      if (may_overlap_itself(*request.shape, request.target.strides)) {
        fail<ValueError>(op, "the output, of shape ", *request.shape, " and strides ", request.target.strides,
                         ", overlaps itself");
      }
      if (count == 1 || request.shape->numel() == 0) continue;
      const ByteRange bytes = bytes_spanned(request.target, *request.shape);
      earlier.for_each(bytes, [&](int other) {
        if (may_overlap(request.target, *request.shape, requests[other].target, *requests[other].shape)) {
          fail<ValueError>(op, "outputs ", other, " and ", r, " overlap");
        }
      });
      earlier.insert(bytes, r);
    }
  }

  RequestList parts_;
  Signature signature_;
  std::shared_ptr<Blueprint> blueprint_;
};

}  // namespace tensorkit::detail
