#pragma once

// The reverse pass over the stages. It runs on the host while a gradient's expression is built, and only makes more
// stages: nothing is computed, and no value is recorded.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

#include <tensorkit/autodiff/backward.hpp>
#include <tensorkit/autodiff/scatter.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/ir/reducers.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/tensor/lazy.hpp>

namespace tensorkit::detail {

/// The stages that carry cotangents of one type between formulas.
struct Plumbing {
  const StageInfo* copy;
  const StageInfo* add;
  const StageInfo* sum;
  const StageInfo* sum_list;
};

using HeadsStage = MapStage<Constant<std::int64_t>>;
using OffsetsStage = MapStage<Position<>>;
using LinkStage = MapStage<Apply<std::int64_t, Link, Slot<std::int64_t>, Position<>, Position<>>>;

template <class V>
struct PlumbingOf {
  using Copy = MapStage<Slot<V>>;
  using Add = MapStage<Apply<V, AddGradients, Slot<V>, Slot<V>>>;
  using Total = ReduceStage<V, Sum<V>, Slot<V>>;
  using List = MapStage<Apply<V, SumList<V>, Position<>, Position<>, Position<>>>;
  using Stages = TypeSet<Copy, Add, Total, List, HeadsStage, OffsetsStage, LinkStage>;
  static constexpr Plumbing infos{&stage_info<Copy>, &stage_info<Add>, &stage_info<Total>, &stage_info<List>};
};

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

  const Plumbing& plumbing;
  std::vector<const StageNode*> sources;
};

/// A slot that its type calls tracked need not be, if `either` chose it.
inline bool is_tracked(const Binding& slot) { return slot.stage()->pullback != nullptr; }

class ReverseSweep {
 public:
  explicit ReverseSweep(const char* op) : op_(op) {}

  /// From the slot `root`, over `shape`, back to the variables. Each stage is pushed after all of its readers.
  [[gnu::cold]] void run(const Binding& root, const Binding& cotangent, const Shape& shape) {
    if (!is_tracked(root)) return;
    visit(root.stage());
    add(root, cotangent, shape);
    for (std::size_t i = entries_.size(); i-- > 0;) {
      if (entries_[i].cotangent.owner) entries_[i].stage->pullback->push(entries_[i].cotangent, *this);
    }
  }

  /// Refuses a variable that belongs to some other call, whose gradient would be lost.
  void require_variables_among(std::initializer_list<const StageNode*> own) const {
    for (const Entry& entry : entries_) {
      bool is_known = !entry.stage->pullback->is_variable();
      for (const StageNode* variable : own) is_known |= variable == entry.stage;
      if (!is_known) fail<ValueError>(op_, "the function uses a variable of another call; gradients do not nest");
    }
  }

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
    ViewMap inverse;
    if (invert(slot, domain, target.domain.numel(), inverse)) {
      gradient.apply(inverse);
      accumulate(target, stage(plumbing.copy, inverse.shape, {gradient}));
    } else {
      scatter(target, gradient, stage(&stage_info<OffsetsStage>, domain, {as_position(slot)}), domain);
    }
  }

  /// Adds each element of `gradient` at its offset in `target`, unless that is negative. Both are whole stages.
  [[gnu::cold]] void scatter(const StageNode& target, const Binding& gradient, const Binding& offsets,
                             const Shape& domain) {
    if (domain.numel() == 0 || target.domain.numel() == 0) return;
    // A different end mark each time keeps the plan from merging lists that are about to be changed.
    static std::atomic<std::int64_t> lists_made{0};
    const std::int64_t end_mark = -1 - lists_made++;
    Param param;
    write_params(&param, end_mark);
    const Binding heads = stage(&stage_info<HeadsStage>, target.domain, {}, 0, &param);
    const Binding values = stage(target.pullback->plumbing.copy, domain, {gradient});
    Binding items;
    items.set_strides(domain, row_major_strides(domain));
    const Binding links = stage(&stage_info<LinkStage>, domain, {offsets, items, start_of(heads, domain)});
    Binding head = heads;
    head.addressed = true;
    accumulate(target, stage(target.pullback->plumbing.sum_list, target.domain,
                             {head, start_of(links, target.domain), start_of(values, target.domain)}));
  }

  /// The offsets that `slot` reads, rather than what is there.
  static Binding as_position(const Binding& slot) {
    Binding position;
    position.origin = slot.origin;
    position.strides = slot.strides;
    return position;
  }

  [[gnu::cold]] Binding stage(const StageInfo* info, const Shape& domain, const std::vector<Binding>& slots,
                              DimSet reduced = 0, const Param* params = nullptr) const {
    auto node = make_stage_node(op_, *info, {domain, slots.data(), params});
    node->reduced = reduced;
    const Shape shape = node->result_shape();
    return bind_result(std::move(node), shape);
  }

 private:
  struct Entry {
    const StageNode* stage;
    Binding cotangent;
  };

  const Entry* find(const StageNode* stage) const {
    for (const Entry& entry : entries_) {
      if (entry.stage == stage) return &entry;
    }
    return nullptr;
  }

  [[gnu::cold]] void visit(const StageNode* stage) {
    if (find(stage)) return;
    for (const StageNode* source : stage->pullback->sources) visit(source);
    entries_.push_back({stage, {}});
  }

  /// The address of a stage's result, for each element of `domain`, any of which may read all of it.
  static Binding start_of(Binding result, const Shape& domain) {
    result.addressed = true;
    result.reach.add(1, result.stage()->result_shape().numel());
    result.strides = domain;
    for (int d = 0; d < domain.size(); ++d) result.strides[d] = 0;
    return result;
  }

  /// If `view` shows each of `count` elements once: the view of its domain that lists them in their own order.
  static bool invert(const Access& view, const Shape& domain, std::int64_t count, ViewMap& inverse) {
    for (std::int64_t span = count; span > 1;) {
      int d = 0;
      while (d < domain.size() && (domain[d] == 1 || abs(view.strides[d]) * domain[d] != span)) ++d;
      if (d == domain.size()) return false;
      inverse.add(domain[d], d, view.strides[d] < 0 ? -1 : 1);
      if (view.strides[d] < 0) inverse.start[d] = domain[d] - 1;
      span /= domain[d];
    }
    return domain.numel() == count;
  }

  /// `gradient` is a whole stage with as many elements as `target`.
  [[gnu::cold]] void accumulate(const StageNode& target, Binding gradient) {
    gradient.set_strides(target.domain, row_major_strides(target.domain));
    Binding& total = entries_[static_cast<std::size_t>(find(&target) - entries_.data())].cotangent;
    total = total.owner ? stage(target.pullback->plumbing.add, target.domain, {total, gradient}) : gradient;
  }

  const char* op_;
  std::vector<Entry> entries_;
};

}  // namespace tensorkit::detail
