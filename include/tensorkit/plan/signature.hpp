#pragma once

// The signature of an evaluation holds everything that its plan depends on, and nothing that merely changes from call
// to call. Two evaluations with equal signatures have the same passes, but for addresses and parameters.
//
// Stage types, shapes, strides and the wiring of stages are taken as they are. Of parameters it keeps only which are
// equal, since that decides which stages merge. Of addresses it keeps their alignment, and the distances between views
// whose ranges overlap, which decide both merging and hazards.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <span>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/plan/graph.hpp>

namespace tensorkit::detail {

class Signature {
 public:
  using Words = InlineVector<std::int64_t, 128>;

  /// A back end's choice of what to fuse may depend on addresses only modulo this many bytes.
  static constexpr std::int64_t alignment = 16;

  /// An address, as the number of one of the evaluation's distinct addresses and a distance in bytes from it.
  struct Anchored {
    int anchor;
    std::int64_t distance;
  };

  /// `backend` and `device` identify what decides on fusion.
  [[gnu::noinline]] Signature(const RequestList& requests, std::uint64_t backend, std::uint64_t device) {
    add(static_cast<std::int64_t>(backend));
    add(static_cast<std::int64_t>(device));
    for (const Request* request = requests.first; request != requests.first + requests.count; ++request) {
      add(2 * request->part_of + (request->copier ? 1 : 0));
      add_formula(*request->info, *request->shape, request->slots, request->info->outline.slots, request->params);
      add_access(request->target, *request->shape);
      if (request->kernels) add_once(kernel_sets_, request->kernels);
    }
    while (!waiting_.empty()) describe(*waiting_.pop_back());
    add_overlaps();
    for (const KernelSet* set : kernel_sets_) add(reinterpret_cast<std::intptr_t>(set));
  }

  const Words& words() const { return words_; }

  /// The parameters of each request and stage, in an order that the signature fixes.
  const InlineVector<const Param*, 16>& params() const { return params_; }

  const InlineVector<const Storage*, 16>& storages() const { return storages_; }

  /// The distinct sets of kernels that the stages point to. There are none unless the evaluation reads Vars.
  std::span<const KernelSet* const> kernel_sets() const { return {kernel_sets_.begin(), kernel_sets_.end()}; }

  std::int64_t address_of(const Anchored& place) const { return spans_[place.anchor].address + place.distance; }

  /// Expresses an address so that it carries over to any evaluation with this signature. There is no such form if it
  /// lies in none of the views, as that of an empty view may.
  [[gnu::cold]] std::optional<Anchored> anchored(std::int64_t address) const {
    int first = 0;
    for (int last = clusters_.size(); first < last;) {
      const int middle = (first + last) / 2;
      if (clusters_[middle].high <= address) {
        first = middle + 1;
      } else {
        last = middle;
      }
    }
    if (first == clusters_.size() || address < clusters_[first].low) return std::nullopt;
    return Anchored{clusters_[first].number, address - clusters_[first].address};
  }

 private:
  /// The bytes in [low, high) that the views which start at `address` may touch.
  struct Span {
    std::int64_t address;
    std::int64_t low;
    std::int64_t high;
    int number;
  };

  [[gnu::noinline]] void add(std::int64_t word) { words_.push_back(word); }

  /// Adds a shape, and some bits that share a word with its rank.
  [[gnu::noinline]] void add(const Shape& shape, std::int64_t bits) {
    std::int64_t* const words = words_.extend(1 + max_rank);
    words[0] = bits << 4 | shape.size();
    std::memcpy(words + 1, shape.begin(), sizeof(std::int64_t) * max_rank);
    words_.truncate(words_.size() - max_rank + shape.size());
  }

  /// Stages are numbered as they are first met, and described later.
  [[gnu::noinline]] void add_stage(const StageNode& stage) {
    const int number = stages_.find_or_insert(bits_of_address(&stage), stage_count_);
    add(number);
    if (number != stage_count_) return;
    ++stage_count_;
    waiting_.push_back(&stage);
  }

  [[gnu::noinline]] void describe(const StageNode& stage) {
    add(reinterpret_cast<std::intptr_t>(stage.op));
    add(std::int64_t{stage.reduced} << 32 | stage.result_size << 2 | (stage.stored ? 2 : 0) |
        (stage.online_form ? 1 : 0));
    add_formula(*stage.info, stage.domain, stage.slots.data(), static_cast<int>(stage.slots.size()),
                stage.params.data());
    for (const Region& region : stage.regions) {
      add(region.shape, 0);
      add_view(region.view);
      add(region.view.origin);
    }
    if (stage.online_form) add_stage(*stage.online_form);
    if (!stage.kernels) return;
    for (const KernelSet* set : *stage.kernels) add_once(kernel_sets_, set);
  }

  [[gnu::noinline]] void add_formula(const StageInfo& info, const Shape& domain, const Binding* slots, int count,
                                     const Param* params) {
    params_.push_back(params);
    add(reinterpret_cast<std::intptr_t>(&info));
    add(domain, count);
    // This parameter chooses slots, and so is part of the wiring.
    if (info.structure.gradient_slots != 0) add(object_at<std::uint32_t>(params));
    for (int w = 0; w < info.params; ++w) {
      add(values_.find_or_insert(math::bit_cast<std::uint64_t>(params[w]), words_.size()));
    }
    for (const Binding* slot = slots; slot != slots + count; ++slot) {
      add_access(*slot, domain);
      if (slot->source == Access::Source::stage) add_stage(*slot->stage());
      if (slot->source == Access::Source::memory && slot->storage()) storages_.push_back(slot->storage());
    }
  }

  /// Adds all of a view but its origin.
  [[gnu::noinline]] void add_view(const Access& view) {
    const Reach& reach = view.reach;
    const bool has_reach = reach.inner.last != 0;
    add(view.strides,
        view.size << 8 | static_cast<int>(view.source) << 2 | (view.addressed ? 2 : 0) | (has_reach ? 1 : 0));
    if (!has_reach) return;
    for (const auto word : {reach.low, reach.inner.stride, reach.inner.last, reach.outer.stride, reach.outer.last}) {
      add(word);
    }
  }

  [[gnu::noinline]] void add_access(const Access& view, const Shape& domain) {
    add_view(view);
    if (view.source != Access::Source::memory) return add(view.origin);
    const Reach& reach = view.reach;
    std::int64_t low = view.origin + reach.low;
    std::int64_t high = low + reach.inner.stride * reach.inner.last + reach.outer.stride * reach.outer.last + 1;
    for (int d = 0; d < domain.size(); ++d)
      (view.strides[d] < 0 ? low : high) += view.strides[d] * max(domain[d] - 1, 0);
    const std::int64_t address = view.origin * view.size;
    const int number = addresses_.find_or_insert(static_cast<std::uint64_t>(address), spans_.size());
    if (number == spans_.size()) spans_.push_back({address, address, address, number});
    Span& span = spans_[number];
    span.low = min(span.low, low * view.size);
    span.high = max(span.high, high * view.size);
    add(number);
  }

  /// Joins spans that overlap into clusters, and adds where each address lies in its cluster.
  [[gnu::noinline]] void add_overlaps() {
    clusters_ = spans_;
    // Unlike std::sort, this takes no time to compile.
    std::qsort(clusters_.begin(), static_cast<std::size_t>(clusters_.size()), sizeof(Span),
               [](const void* a, const void* b) {
                 const Span& x = *static_cast<const Span*>(a);
                 const Span& y = *static_cast<const Span*>(b);
                 return x.low == y.low ? x.number - y.number : x.low < y.low ? -1 : 1;
               });
    std::int64_t* const places = words_.extend(2 * spans_.size());
    int count = 0;
    for (const Span span : clusters_) {
      if (count == 0 || span.low >= clusters_[count - 1].high) clusters_[count++] = span;
      Span& cluster = clusters_[count - 1];
      cluster.high = max(cluster.high, span.high);
      places[2 * span.number] = cluster.number * alignment + cluster.address % alignment;
      places[2 * span.number + 1] = span.address - cluster.address;
    }
    clusters_.truncate(count);
  }

  Words words_;
  InlineVector<const Param*, 16> params_;
  InlineVector<const Storage*, 16> storages_;
  InlineVector<const KernelSet*, 8> kernel_sets_;
  /// One for each distinct address, in the order in which they were met.
  InlineVector<Span, 16> spans_;
  /// Disjoint, and in the order of addresses. Each has the address and the number of its lowest span.
  InlineVector<Span, 16> clusters_;
  InlineVector<const StageNode*, 16> waiting_;
  IndexTable stages_;
  IndexTable values_;
  IndexTable addresses_;
  int stage_count_ = 0;
};

}  // namespace tensorkit::detail
