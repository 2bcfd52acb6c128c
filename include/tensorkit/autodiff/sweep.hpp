#pragma once

// The reverse pass over the stages. It runs on the host while a gradient's expression is built, and only makes more
// stages: nothing is computed, and no value is recorded.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <tensorkit/autodiff/backward.hpp>
#include <tensorkit/autodiff/placement.hpp>
#include <tensorkit/autodiff/windows.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/ir/reducers.hpp>
#include <tensorkit/ir/restriction.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/plan/splitting.hpp>
#include <tensorkit/tensor/as_lazy.hpp>

namespace tensorkit::detail {

/// The stages that carry cotangents of one type between formulas.
struct Plumbing {
  const StageInfo* zero;
  const StageInfo* copy;
  const StageInfo* add;
  const StageInfo* sum;
};

template <class V>
struct PlumbingOf {
  using Zero = MapStage<Constant<V>>;
  using Copy = MapStage<Slot<V>>;
  using Add = MapStage<Apply<V, AddGradients, Slot<V>, Slot<V>>>;
  using Total = ReduceStage<V, Sum<V>, Slot<V>>;
  using Stages = TypeSet<Zero, Copy, Add, Total>;
  static constexpr Plumbing infos{&stage_info<Zero>, &stage_info<Copy>, &stage_info<Add>, &stage_info<Total>};
};

using StageList = InlineVector<const StageNode*, 4>;

class ReverseSweep;

/// How a stage's cotangent reaches the stages that it reads. This base, which reads none, marks a variable.
class Pullback {
 public:
  explicit Pullback(const Plumbing& stages) : plumbing(stages) {}
  Pullback(const Pullback&) = delete;
  Pullback& operator=(const Pullback&) = delete;
  virtual ~Pullback() = default;

  virtual bool is_variable() const { return true; }
  virtual void push(const Binding& /*cotangent*/, ReverseSweep& /*sweep*/) const {}

  /// A number above the `order` of every pullback so far, and below that of every later one.
  static std::uint64_t next_order() {
    static std::atomic<std::uint64_t> count;
    return count.fetch_add(1, std::memory_order_relaxed);
  }

  const Plumbing& plumbing;
  const std::uint64_t order = next_order();
  StageList sources;
};

class ReverseSweep {
 public:
  /// The sweep stops at stages whose pullbacks are older than `first_order`, as it does at variables.
  explicit ReverseSweep(const char* op, std::uint64_t first_order = 0) : op_(op), first_order_(first_order) {}

  /// From the slot `root`, over `shape`, back to the variables. Each stage is pushed after all of its readers.
  [[gnu::cold]] void run(const Binding& root, const Binding& cotangent, const Shape& shape) {
    if (!is_tracked(root)) return;
    visit(root.stage());
    add(root, cotangent, shape);
    for (std::size_t i = entries_.size(); i-- > 0;) {
      for (const SlicesOfGrid& group : entries_[i].sliced) {
        add_slices(*entries_[i].stage, group.grid, group.slices.data(), group.slices.data() + group.slices.size());
      }
      const StageNode& stage = *entries_[i].stage;
      if (stage.kernels) add_kernel_sets(*stage.kernels);
      if (entries_[i].cotangent.owner && !is_leaf(stage)) stage.pullback->push(entries_[i].cotangent, *this);
    }
  }

  /// The stages at which a sweep from `root` would stop.
  [[gnu::cold]] StageList leaves_behind(const Binding& root) {
    visit(root.stage());
    StageList leaves;
    for (const Entry& entry : entries_) {
      if (is_leaf(*entry.stage)) leaves.push_back(entry.stage);
    }
    return leaves;
  }

  /// Refuses a variable that belongs to some other call, whose gradient would be lost.
  [[gnu::cold]] void require_variables_among(std::span<const StageNode* const> own) const {
    std::int64_t foreign = 0;
    for (const Entry& entry : entries_) foreign += is_leaf(*entry.stage) ? 1 : 0;
    for (const StageNode* variable : own) foreign -= find(variable) ? 1 : 0;
    if (foreign > 0) fail<ValueError>(op_, "the function uses a variable of another call; gradients do not nest");
  }

  /// The kernels of the Vars that the sweep has passed, which also have their gradients' stages, and `more`.
  [[gnu::cold]] std::shared_ptr<const KernelSets> kernel_sets(const KernelSets& more = {}) {
    add_kernel_sets(more);
    return std::make_shared<KernelSets>(kernel_sets_);
  }

  void adopt_kernel_sets(const ReverseSweep& other) { add_kernel_sets(other.kernel_sets_); }

  /// Null if nothing reached the stage.
  const Binding* cotangent_of(const StageNode* stage) const {
    const Entry* entry = find(stage);
    return entry && entry->cotangent.owner ? &entry->cotangent : nullptr;
  }

  /// Adds `gradient`, over `domain`, to the elements of a stage that `slot` shows. This undoes any view.
  [[gnu::cold]] void add(const Binding& slot, Binding gradient, Shape domain) {
    if (domain.numel() == 0 || !is_tracked(slot)) return;
    const StageNode& target = *slot.stage();
    const Plumbing& plumbing = target.pullback->plumbing;
    DimSet broadcast = 0;
    for (int d = 0; d < domain.size(); ++d) broadcast |= slot.strides[d] == 0 && domain[d] > 1 ? 1U << d : 0;
    if (broadcast != 0) {
      gradient = stage(plumbing.sum, domain, {gradient}, broadcast);
      domain = reduced_shape(domain, broadcast, true);
    }
    if (const std::optional<ViewMap> inverse = slot.inverse(domain, target.domain.numel())) {
      accumulate(target, stage(plumbing.copy, inverse->shape, {viewed(gradient, *inverse)}));
    } else if (!note_slice(target, slot, gradient, domain)) {
      add_irregular(target, {domain, gradient, {slot}});
    }
  }

  /// `gradient` is a whole stage with as many elements as `target`.
  [[gnu::cold]] void accumulate(const StageNode& target, Binding gradient) {
    gradient.set_strides(target.domain, row_major_strides(target.domain));
    Binding& total = entry_of(target).cotangent;
    total = total.owner ? stage(target.pullback->plumbing.add, target.domain, {total, gradient}) : gradient;
  }

  /// Divides a reading into parts without overlapping windows, by summing the gradients that belong to one place.
  [[gnu::cold]] std::vector<Reading> fold_windows(const Plumbing& plumbing, const Reading& whole) const {
    std::vector<Reading> done;
    for (std::vector<Reading> pending{whole}; !pending.empty();) {
      const Reading reading = pending.back().without_unit_dims();
      const Shape& domain = reading.domain;
      pending.pop_back();
      const std::optional<Windows> windows = Windows::find(reading);
      if (!windows) {
        done.push_back(reading);
      } else if (domain.size() == max_rank) {
        for (const Reading& part : reading.along_shortest_dim()) pending.push_back(part);
      } else if (windows->step < 0) {
        pending.push_back(reading.part(flip_map(domain, {windows->across})));
      } else if (const std::int64_t ragged = domain[windows->along] % windows->step; ragged != 0) {
        pending.push_back(reading.part(slice_map(domain, windows->along, 0, -ragged, 1)));
        pending.push_back(reading.part(slice_map(domain, windows->along, -ragged, end, 1)));
      } else {
        const Skew skew(domain, *windows);
        const Binding steps = viewed(reading.gradient, skew.steps);
        const Binding rows = among_zeros(plumbing, steps, skew.steps.shape, skew.place, skew.rows);
        pending.push_back(reading.part(skew.folded));
        pending.back().gradient = stage(plumbing.sum, skew.rows, {rows}, 1U << skew.row_dim);
      }
    }
    return done;
  }

  [[gnu::cold]] Binding stage(const StageInfo* info, const Shape& domain, const BindingList& slots, DimSet reduced = 0,
                              const Param* params = nullptr) const {
    auto node = make_stage_node(op_, *info, {domain, slots.data(), params});
    node->reduced = reduced;
    const Shape shape = node->result_shape();
    return bind_result(std::move(node), shape);
  }

 private:
  struct SlicesOfGrid {
    Grid grid;
    std::vector<Slice> slices;
  };

  struct Entry {
    const StageNode* stage;
    Binding cotangent;
    /// The gradients of slices wait here until all are known, so that they cost their own size and not the stage's.
    std::vector<SlicesOfGrid> sliced;
  };

  bool is_leaf(const StageNode& stage) const {
    return stage.pullback->is_variable() || stage.pullback->order < first_order_;
  }

  [[gnu::cold]] void add_kernel_sets(const KernelSets& sets) {
    for (const KernelSet* set : sets) add_once(kernel_sets_, set);
  }

  Entry& entry_of(const StageNode& stage) { return entries_[static_cast<std::size_t>(find(&stage) - entries_.data())]; }

  const Entry* find(const StageNode* stage) const {
    const int index = index_.find(bits_of_address(stage));
    return index == IndexTable::absent ? nullptr : &entries_[static_cast<std::size_t>(index)];
  }

  /// Lists each stage after its sources. The search keeps a stack of its own, since a graph may be deeper than a
  /// thread's stack.
  [[gnu::cold]] void visit(const StageNode* root) {
    struct Visit {
      const StageNode* stage;
      int next_source;
    };
    InlineVector<Visit, 32> stack;
    for (stack.push_back({root, 0}); !stack.empty();) {
      Visit& visit = stack.back();
      const StageList& sources = visit.stage->pullback->sources;
      if (visit.next_source == sources.size() || is_leaf(*visit.stage)) {
        index_.insert(bits_of_address(visit.stage), static_cast<int>(entries_.size()));
        entries_.push_back({stack.pop_back().stage, {}, {}});
      } else if (const StageNode* const source = sources[visit.next_source++]; !find(source)) {
        stack.push_back({source, 0});
      }
    }
  }

  /// Adds the gradient of one view that is not a slice.
  [[gnu::cold]] void add_irregular(const StageNode& target, const Reading& given) {
    const Plumbing& plumbing = target.pullback->plumbing;
    const Reading reading = given.part(by_falling_stride(given.slots[0], given.domain));
    const std::vector<Reading> parts =
        Windows::find(reading) ? fold_windows(plumbing, reading) : nearer_to_nested(reading);
    for (const Reading& part : parts) add(part.slots[0], part.gradient, part.domain);
    if (parts.empty()) {
      accumulate(target, among_zeros(plumbing, reading.gradient, reading.domain, reading.slots[0], target.domain));
    }
  }

  [[gnu::cold]] std::shared_ptr<StageNode> piecewise_stage(const Plumbing& plumbing, const Shape& shape) const {
    auto node = make_stage_node(op_, piecewise_info, {shape, nullptr, nullptr});
    node->result_size = plumbing.copy->result_size;
    node->stored = true;
    node->splitter = &OutputSplitter::split;
    return node;
  }

  /// Pieces nearly always come in order, so that inserting moves nothing.
  [[gnu::cold]] static void add_piece(StageNode& node, Region region, const Binding& piece) {
    region.view.size = static_cast<std::uint8_t>(node.result_size);
    const auto at = static_cast<std::ptrdiff_t>(node.regions_before(region.view.origin));
    node.regions.insert(node.regions.begin() + at, region);
    node.slots.insert(node.slots.begin() + at, piece);
  }

  /// An array of `shape` that has `values`, over `domain`, at the offsets of a nested view, and zeros elsewhere.
  [[gnu::cold]] Binding among_zeros(const Plumbing& plumbing, const Binding& values, const Shape& domain,
                                    const Access& view, const Shape& shape) const {
    const auto node = piecewise_stage(plumbing, shape);
    const Param zero{};
    for (const Region& gap : gaps_around(view, domain, shape.numel())) {
      add_piece(*node, gap, stage(plumbing.zero, gap.shape, {}, 0, &zero));
    }
    add_piece(*node, {domain, {.origin = view.origin, .strides = view.strides, .reach = {}}},
              stage(plumbing.copy, domain, {values}));
    return bind_result(node, shape);
  }

  /// Keeps the gradient of a view of `target` for `add_slices`. Returns false if the view is not a slice.
  [[gnu::cold]] bool note_slice(const StageNode& target, const Access& view, const Binding& gradient,
                                const Shape& domain) {
    auto found = find_grid(view, gradient, domain, target.domain);
    if (!found) found = find_grid(view, gradient, domain, {target.domain.numel()});
    if (!found) return false;
    std::vector<SlicesOfGrid>& groups = entry_of(target).sliced;
    auto group = groups.begin();
    while (group != groups.end() && group->grid != found->first) ++group;
    if (group == groups.end()) group = groups.insert(group, {found->first, {}});
    group->slices.push_back(found->second);
    return true;
  }

  /// Adds a piecewise stage to the cotangent of `target`. Each piece is the sum of the slices that cover one cell.
  [[gnu::cold]] void add_slices(const StageNode& target, const Grid& grid, const Slice* first, const Slice* last) {
    const Partition partition(grid, first, last);
    if (partition.is_too_fine()) {
      add_slices(target, grid, first, first + (last - first) / 2);
      return add_slices(target, grid, first + (last - first) / 2, last);
    }
    const Plumbing& plumbing = target.pullback->plumbing;
    const auto node = piecewise_stage(plumbing, target.domain);
    Restriction restriction(Restriction::Through::copies);
    for (const Partition::Cell& cell : partition.cells) {
      const Region region = grid.region_of(cell.box);
      const Param zero{};
      Binding sum = cell.first_term == cell.end_term ? stage(plumbing.zero, region.shape, {}, 0, &zero) : Binding();
      for (int t = cell.first_term; t < cell.end_term; ++t) {
        const Slice* const slice = partition.terms[t];
        const Binding term = restriction.of(viewed(slice->gradient, cell.box.within(slice->box)), region.shape);
        sum = sum.owner ? stage(plumbing.add, region.shape, {sum, term}) : term;
      }
      const bool is_whole_stage = is_restrictable(*sum.stage()) && sum.stage()->domain == region.shape &&
                                  sum.origin == 0 && sum.strides == row_major(region.shape).strides;
      add_piece(*node, region, is_whole_stage ? sum : stage(plumbing.copy, region.shape, {sum}));
    }
    accumulate(target, bind_result(node, target.domain));
  }

  const char* op_;
  std::uint64_t first_order_;
  KernelSets kernel_sets_;
  std::vector<Entry> entries_;
  IndexTable index_;
};

}  // namespace tensorkit::detail
