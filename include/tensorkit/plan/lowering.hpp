#pragma once

// The third phase of planning: lowers a group of fused nodes to a pass. It finds the distinct operands, sorts the
// dimensions into memory order, coalesces those that every operand can address with one stride, and assigns what is
// left to three axes. A fixed number of axes keeps the back ends independent of the rank of tensors.
//
// Dimensions can share an axis only if they have the same role, which means that the same steps have them and the same
// steps reduce them. A sum over dimensions 0 and 2 of an N x C x H tensor has two roles: N and H form one axis,
// although they do not coalesce, and C forms another. A pass has no axes if it has more than three roles, or
// if one step reduces dimensions of two roles.

#include <cstdint>
#include <cstring>
#include <utility>

#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail {

/// Returns the image of the set `dims` under `map`.
inline DimSet mapped_dims(const DimMap& map, DimSet dims) {
  DimSet result = 0;
  for (int d = 0; d < max_rank; ++d) result |= contains(dims, d) && map.to[d] != none ? 1U << map.to[d] : 0;
  return result;
}

/// A node in a group. `dims` maps the node's dimensions to the group's.
struct Member {
  int node = none;
  DimMap dims;
  /// For each slot, the member whose result it reads on chip, or `none`.
  std::int8_t source[32] = {};
  /// Whether the member depends on a stored node of the same group.
  bool follows_stored = false;
  /// For a stored node, the dimensions that were untiled once it had joined.
  DimSet untiled = 0;
};

/// Nodes that may run as one pass, in topological order.
struct FusionGroup {
  Shape domain;
  /// The dimensions that must stay untiled.
  DimSet untiled = 0;
  InlineVector<Member, 16> members;

  int find(int node) const {
    for (int m = 0; m < members.size(); ++m) {
      if (members[m].node == node) return m;
    }
    return none;
  }

  /// Whether the pass computes each element of a member's node exactly once, and so can store it.
  [[gnu::cold]] bool computes_once(const Member& member) const {
    int uses = 0;
    for (const Member& other : members) uses += other.node == member.node ? 1 : 0;
    return uses == 1 && mapped_dims(member.dims, ~0U) == first_members(domain.size());
  }
};

class Lowering {
 public:
  Lowering(const Graph& graph, const FusionGroup& group, Pass& pass) : graph_(graph), group_(group), pass_(pass) {}

  /// Fills in the pass. Returns false if the group exceeds the limits of a pass.
  [[gnu::cold]] bool run() {
    if (!collect_steps()) return false;
    collect_dims();
    pass_.has_axes = form_axes();
    describe_dims();
    if (pass_.has_axes) describe_axes();
    return true;
  }

 private:
  using Place = PassOperand::Place;

  /// One or more of the group's dimensions, coalesced.
  struct Dim {
    std::int64_t extent;
    /// The innermost of those dimensions, whose stride serves for all of them.
    int inner;
    /// The group's dimensions that have the same role as this one.
    DimSet role;
    int axis;
  };

  static bool same_view(const PassOperand& a, const PassOperand& b) {
    return a.place == b.place && a.origin == b.origin && a.size == b.size && a.temporary == b.temporary &&
           a.is_address == b.is_address && std::memcmp(a.strides, b.strides, sizeof(a.strides)) == 0;
  }

  /// Returns the index of an input operand, and adds it unless an equal one exists.
  [[gnu::cold]] int add_input(PassOperand operand) {
    operand.is_read = true;
    for (Step& earlier : pass_.steps) {
      earlier.overwrites_input |= earlier.target != none && same_view(pass_.operands[earlier.target], operand);
    }
    for (int o = 0; o < pass_.operands.size(); ++o) {
      if (pass_.operands[o].is_read && same_view(pass_.operands[o], operand)) return o;
    }
    return pass_.operands.push_back(operand);
  }

  [[gnu::cold]] static PassOperand operand_of(Place place, const Access& access, int temporary, const DimMap& dims) {
    PassOperand operand{.place = place,
                        .size = access.size,
                        .is_address = place != Place::on_chip && access.source != Access::Source::position,
                        .temporary = temporary,
                        .origin = access.origin};
    for (int d = 0; d < access.strides.size(); ++d) operand.strides[dims.to[d]] = access.strides[d];
    return operand;
  }

  [[gnu::cold]] PassOperand result_of(int m, Place place) const {
    const Member& member = group_.members[m];
    const Node& node = graph_.nodes[member.node];
    if (node.has_target() && !node.buffered) return operand_of(place, node.target, node.piece_of, member.dims);
    Access access;
    access.source = Access::Source::stage;
    access.size = static_cast<std::uint8_t>(node.result_size);
    access.strides = node.result_strides();
    return operand_of(place, access, place == Place::memory ? member.node : none, member.dims);
  }

  /// Returns the operand that a slot reads: the on-chip result of member `source`, or with `none` an input of the pass.
  [[gnu::cold]] int read(const Input& input, const Member& member, int source) {
    if (source == none) {
      const Place place = input.addressed || input.source == Access::Source::position ? Place::position : Place::memory;
      return add_input(operand_of(place, input, input.producer, member.dims));
    }
    if (pass_.steps[source].on_chip == none) {
      PassOperand operand = result_of(source, Place::on_chip);
      operand.is_read = true;
      pass_.steps[source].on_chip = pass_.operands.push_back(operand);
    }
    return pass_.steps[source].on_chip;
  }

  [[gnu::cold]] bool collect_steps() {
    int params = 0;
    for (int m = 0; m < group_.members.size(); ++m) {
      const Member& member = group_.members[m];
      const Node& node = graph_.nodes[member.node];
      Step step{.info = node.info, .op = node.op, .params = node.params, .first_slot = pass_.slots.size()};
      step.result_size = node.result_size;
      // These are the group's dimensions until `describe_dims` renumbers them.
      step.dims = mapped_dims(member.dims, ~0U);
      step.reduced = mapped_dims(member.dims, node.reduced);
      reduced_ |= step.reduced;
      if (node.info->needs_order) ordered_ |= step.reduced;
      int s = 0;
      for (const Input& input : graph_.inputs(node)) {
        pass_.slots.push_back(static_cast<std::uint8_t>(read(input, member, member.source[s++])));
      }
      if (node.output != none || (node.stored && node.pending_readers > 0)) {
        step.target = pass_.operands.push_back(result_of(m, Place::memory));
      }
      pass_.steps.push_back(step);
      pass_.is_guarded |= node.guarded && !node.buffered;
      params += node.info->params;
    }
    return pass_.steps.size() <= max_steps && pass_.operands.size() <= max_operands &&
           pass_.slots.size() <= max_slots && params <= max_params;
  }

  [[gnu::cold]] DimSet role_of(int dim) const {
    DimSet alike = first_members(group_.domain.size());
    for (const Step& step : pass_.steps) {
      alike &= contains(step.dims, dim) ? step.dims : ~step.dims;
      alike &= contains(step.reduced, dim) ? step.reduced : ~step.reduced;
    }
    return alike;
  }

  /// An operand's say in the order of dimensions, which is its size in bytes.
  [[gnu::cold]] std::int64_t weight(const PassOperand& operand) const {
    if (operand.place != Place::memory) return 0;
    std::int64_t bytes = operand.size;
    for (int d = 0; d < group_.domain.size(); ++d) bytes *= operand.strides[d] != 0 ? group_.domain[d] : 1;
    return bytes + (operand.is_read ? 0 : 1);  // Among operands of equal size, an output decides.
  }

  /// Whether `a` belongs inside `b` in the loop order, as judged by the largest operand that varies along both.
  [[gnu::cold]] bool is_inner(const Dim& a, const Dim& b) const {
    std::int64_t best = 0;
    bool inner = a.inner > b.inner;
    for (const PassOperand& operand : pass_.operands) {
      const std::int64_t along_a = abs(operand.strides[a.inner]);
      const std::int64_t along_b = abs(operand.strides[b.inner]);
      if (along_a == 0 || along_b == 0 || along_a == along_b || weight(operand) <= best) continue;
      best = weight(operand);
      inner = along_a < along_b;
    }
    return a.extent == 1 || b.extent == 1 ? b.extent == 1 : inner;
  }

  bool can_merge(const Dim& outer, const Dim& inner) const {
    for (const PassOperand& operand : pass_.operands) {
      if (operand.place == Place::on_chip) continue;
      if (operand.strides[outer.inner] != operand.strides[inner.inner] * inner.extent) return false;
    }
    return true;
  }

  /// Sorts the dimensions into memory order, outermost first, and coalesces those of one role where strides allow.
  [[gnu::cold]] void collect_dims() {
    for (int d = 0; d < group_.domain.size(); ++d) {
      int at = dims_.push_back({group_.domain[d], d, role_of(d), none});
      for (; at > 0 && is_inner(dims_[at - 1], dims_[at]); --at) std::swap(dims_[at - 1], dims_[at]);
    }
    for (Dim* a = dims_.begin(); a != dims_.end(); ++a) {
      for (Dim* b = a + 1; b != dims_.end() && contains(ordered_, a->inner); ++b) {
        if (a->role == b->role && a->inner > b->inner) std::swap(*a, *b);
      }
    }
    int kept = 0;
    for (int d = 0; d < dims_.size(); ++d) {
      int next = d + 1;
      while (next < dims_.size() && dims_[next].role != dims_[d].role) ++next;
      if (next < dims_.size() && can_merge(dims_[d], dims_[next])) {
        dims_[next].extent *= dims_[d].extent;
      } else {
        dims_[kept++] = dims_[d];
      }
    }
    dims_.truncate(kept);
  }

  /// Returns the dimension along which an operand has its shortest stride.
  [[gnu::cold]] int fastest_dim(const PassOperand& operand) const {
    int fastest = none;
    for (int d = 0; d < dims_.size(); ++d) {
      const std::int64_t stride = abs(operand.strides[dims_[d].inner]);
      if (stride != 0 && (fastest == none || stride < abs(operand.strides[dims_[fastest].inner]))) fastest = d;
    }
    return fastest;
  }

  /// Gives each role an axis. Any spare axes go to dimensions that are not reduced, and first to those along which a
  /// large operand is contiguous. Returns false, with the dimensions still in memory order, if there can be no axes.
  [[gnu::cold]] bool form_axes() {
    int count = 0;
    for (int d = 0; d < dims_.size(); ++d) {
      for (int e = 0; e < d; ++e) dims_[d].axis = dims_[e].role == dims_[d].role ? dims_[e].axis : dims_[d].axis;
      if (dims_[d].axis == none) dims_[d].axis = count++;
    }
    if (count > axis_count) return false;
    for (const Step& step : pass_.steps) {
      for (const Dim& dim : dims_) {
        if (contains(step.reduced, dim.inner) && step.reduced != dim.role) return false;
      }
    }
    const auto separate = [&](int d) {
      if (d == none || count == axis_count || contains(reduced_, dims_[d].inner)) return;
      for (int e = 0; e < dims_.size(); ++e) {
        if (e == d || dims_[e].axis != dims_[d].axis) continue;
        dims_[d].axis = count++;
        return;
      }
    };
    separate(dims_.size() - 1);
    for (const PassOperand& operand : pass_.operands) {
      if (dims_.size() > count && weight(operand) * 8 >= group_.domain.numel()) separate(fastest_dim(operand));
    }
    for (int d = dims_.size() - 2; d >= 0; --d) separate(d);

    // Number the axes so that the innermost is last, and list the dimensions of each axis together.
    int renamed[axis_count] = {none, none, none};
    int next = axis_count;
    for (int d = dims_.size() - 1; d >= 0; --d) {
      if (renamed[dims_[d].axis] == none) renamed[dims_[d].axis] = --next;
      dims_[d].axis = renamed[dims_[d].axis];
    }
    for (int d = 1; d < dims_.size(); ++d) {
      for (int e = d; e > 0 && dims_[e - 1].axis > dims_[e].axis; --e) std::swap(dims_[e - 1], dims_[e]);
    }
    return true;
  }

  /// Returns a set of the group's dimensions as a set of the pass's.
  DimSet renumbered(DimSet set) const {
    DimSet result = 0;
    for (int d = 0; d < dims_.size(); ++d) result |= contains(set, dims_[d].inner) ? 1U << d : 0;
    return result;
  }

  /// Gives the pass its dimensions, and puts the steps and the strides of the operands in terms of those.
  [[gnu::cold]] void describe_dims() {
    for (const Dim& dim : dims_) pass_.extents.push_back(dim.extent);
    pass_.untiled = renumbered(group_.untiled);
    for (Step& step : pass_.steps) {
      step.dims = renumbered(step.dims);
      step.reduced = renumbered(step.reduced);
    }
    for (PassOperand& operand : pass_.operands) {
      const PassOperand unsorted = operand;
      for (int d = 0; d < max_rank; ++d) operand.strides[d] = d < dims_.size() ? unsorted.strides[dims_[d].inner] : 0;
    }
  }

  /// Summarises the extents, the strides of each operand and the dimensions of each step for each axis.
  [[gnu::cold]] void describe_axes() {
    for (int d = 0; d < dims_.size(); ++d) {
      const int a = dims_[d].axis;
      Axis& axis = pass_.axes[a];
      const bool is_first = axis.dim_count++ == 0;
      if (is_first) axis.first_dim = d;
      axis.extent *= dims_[d].extent;
      axis.is_untiled = contains(pass_.untiled, d);
      for (PassOperand& operand : pass_.operands) {
        if (operand.strides[d] != 0) operand.varies |= 1U << a;
        if (!is_first && operand.place != Place::on_chip &&
            operand.strides[d - 1] != operand.strides[d] * dims_[d].extent) {
          operand.irregular |= 1U << a;
        }
        operand.axis_strides[a] = operand.strides[d];
      }
      for (Step& step : pass_.steps) {
        if (contains(step.dims, d)) step.axes |= 1U << a;
        if (contains(step.reduced, d)) step.reduced_axis = a;
      }
    }
    choose_cross_tile_axis();
  }

  [[gnu::cold]] void choose_cross_tile_axis() {
    AxisSet cross_tile = 0;
    for (const Step& step : pass_.steps) {
      if (step.reduced_axis != none && !pass_.axes[step.reduced_axis].is_untiled) cross_tile |= 1U << step.reduced_axis;
    }
    // A pass has only one cross-tile axis. The longest candidate is chosen, and the others stay untiled.
    for (int a = 0; a < axis_count; ++a) {
      if (!contains(cross_tile, a)) continue;
      int& chosen = pass_.cross_tile_axis;
      const int other =
          chosen == none || pass_.axes[a].extent > pass_.axes[chosen].extent ? std::exchange(chosen, a) : a;
      if (other != none) pass_.axes[other].is_untiled = true;
    }
  }

  const Graph& graph_;
  const FusionGroup& group_;
  Pass& pass_;
  InlineVector<Dim, max_rank> dims_;
  /// The group's dimensions that any step reduces, and those whose order must stay because the step counts indices, as
  /// argmin does.
  DimSet reduced_ = 0;
  DimSet ordered_ = 0;
};

}  // namespace tensorkit::detail
