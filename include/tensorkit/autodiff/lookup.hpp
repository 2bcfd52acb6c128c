#pragma once

// The gradient of a slot that is read at indices which depend on data, as in `index_select` and `gather`.
//
// The elements that the lookups could reach are seen as a table. Along the dimensions of the domain in which no index
// changes, whole rows of that table are read, so there is one key for each row that is read and not for each element.
// One stage computes the keys, and a segmented sum adds the gradient's rows by key. The table is a plain view of the
// stage that the slot reads, so the sweep takes its gradient from there.
//
//   x of [V, D]    index_select(x, 0, i)    V rows of D        the key of row n is i[n]
//                  gather(x, 1, i)          V * D rows of 1    the key of element (v, n) is v * D + i[v][n]

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>
#include <utility>

#include <tensorkit/autodiff/backward.hpp>
#include <tensorkit/autodiff/plain_reads.hpp>
#include <tensorkit/autodiff/sweep.hpp>
#include <tensorkit/autodiff/windows.hpp>
#include <tensorkit/backend/cpu/segmented_sum.hpp>
#include <tensorkit/backend/segmented_sum.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/copies.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/plan/pass.hpp>
#include <tensorkit/tensor/engine.hpp>
#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/algorithms/segmented_sum.cuh>
#endif

namespace tensorkit::detail {

/// Locate, with every slot that is no index turned into a position, so that it loads nothing but the indices.
template <class F, std::uint32_t Wanted>
struct LookupKeys : Locate<F, Wanted> {
  using Self = LookupKeys;
  static constexpr Outline outline = [] {
    Outline own = Locate<F, Wanted>::outline;
    for (int s = 0; s < own.slots; ++s) {
      if (contains(reindexings_of<F>.indices_for(Wanted), s)) continue;
      own.positions |= 1U << s;
      own.uniform &= ~(1U << s);
      own.log_sizes |= 3ULL << (2 * s);
    }
    return own;
  }();
};

template <class T, class B>
void run_table_sum(const void* erased, const Pass& pass) {
  const B& backend = *static_cast<const B*>(erased);
  const Step& step = pass.steps[0];
  const PassOperand& values = pass.operand(step, 1);
  const PassOperand& table = pass.operands[step.target];
  const auto* const keys = static_cast<const std::int64_t*>(address_in(pass.operand(step, 0)));
  SegmentedSum<T> job{{}, keys, address_in(values), values.size, address_in(table), table.size};
  std::memcpy(&job.layout, step.params, sizeof(job.layout));
  if constexpr (OneOf<B, Cpu, Cuda>) {
    segmented_sum<TableMode::overwrite>(backend, job);
  } else {
    // The host can address the memory of any back end that a user writes.
    backend_traits<B>::synchronize(backend);
    segmented_sum<TableMode::overwrite>(Cpu{}, job);
  }
}

/// Its slots are the keys and the values, and its parameters a TableLayout.
template <class T, class B>
constexpr StageInfo describe_table_sum() {
  return {.outline = {.slots = 2, .params = params_of<TableLayout>, .has_effects = true},
          .params = params_of<TableLayout>,
          .value_size = sizeof(Compute<T>),
          .result_size = sizeof(Compute<T>),
          .declared_size = sizeof(T),
          .result_type = &type_tag<T>,
          .engine = &run_table_sum<T, B>};
}

template <class T, class B>
inline constexpr StageInfo table_sum_info = describe_table_sum<T, B>();

struct LookupStages {
  const StageInfo* keys;
  const StageInfo* sum;
  /// The copies of elements of the slot's own type, which the sum can read as they are.
  const CopyStages* copies;
  /// The slots that the stage of keys loads.
  std::uint32_t indices;
};

/// The table behind one read of a slot.
struct LookupTable {
  /// The table as a view of the stage that the slot reads.
  Shape shape;
  Access view;
  /// The key is `key`, over the domain, plus each lookup's index times its stride here.
  Access key;
  PlainRead::Lookups key_strides;
  /// The view of the domain that lists the values as `layout` has them.
  ViewMap values;
  TableLayout layout{1, 1, 1, 1, {}, {}};

  /// There is none if the table would be empty, or have too many dimensions or more than `max_elements`.
  [[gnu::cold]] static std::optional<LookupTable> of_rows(const PlainRead& read, const Shape& domain,
                                                          std::int64_t max_elements) {
    // Dimensions are in memory order, so that the table is usually the stage itself.
    Dims dims;
    InlineVector<std::int64_t, max_rank> keys;
    InlineVector<int, max_rank> order;
    const auto add_dim = [&](const Dim& dim) {
      keys.push_back(-abs(dim.stride));
      order.push_back(dims.push_back(dim));
    };
    for (int d = 0; d < domain.size(); ++d) {
      const std::int64_t stride = read.view.strides[d];
      if (stride != 0) add_dim({domain[d], stride, d, none, contains(read.key_dims, d)});
    }
    int number = 0;
    for (const PlainRead::Lookup& lookup : read.lookups) {
      if (lookup.extent == 0) return std::nullopt;
      if (lookup.stride != 0) add_dim({lookup.extent, lookup.stride, none, number, true});
      ++number;
    }
    Dims outer;
    Dims keyed;
    Dims inner;
    sort_by_keys(order.begin(), order.size(), keys.begin());
    for (const int d : order) {
      const Dim& dim = dims[d];
      (dim.is_keyed ? keyed : keyed.empty() ? outer : inner).push_back(dim);
      max_elements /= dim.extent;
    }
    if (dims.size() > max_rank || max_elements == 0) return std::nullopt;
    if (keyed.empty()) std::swap(inner, outer);

    LookupTable table;
    table.view.origin = read.view.origin;
    table.key.strides = zero_strides(domain);
    table.key_strides = read.lookups;
    for (const Dim& dim : outer) table.add(dim, table.layout.outer);
    for (const Dim& dim : keyed) table.add(dim, table.layout.rows);
    for (int d = 0; d < domain.size(); ++d) {
      if (contains(read.key_dims, d)) table.values.add(domain[d], d);
    }
    for (const Dim& dim : inner) table.add(dim, table.layout.inner);
    table.layout.count = table.values.shape.numel() / table.layout.outer / table.layout.inner;
    table.view.set_strides(table.shape, table.view.strides);
    std::int64_t stride = table.layout.rows;
    for (const Dim& dim : keyed) {
      stride /= dim.extent;
      (dim.lookup == none ? table.key.strides[dim.of_domain] : table.key_strides[dim.lookup].stride) = stride;
    }
    return table;
  }

  /// Each of the stage's `elements` is a row.
  [[gnu::cold]] static LookupTable of_elements(const PlainRead& read, const Shape& domain, std::int64_t elements) {
    const TableLayout layout{1, domain.numel(), elements, 1, {}, {}};
    LookupTable table{{elements}, row_major({elements}), {}, read.lookups, identity_map(domain), layout};
    table.key.origin = read.view.origin;
    table.key.strides = read.view.strides;
    return table;
  }

 private:
  /// A dimension of the table, which is one of the domain or is indexed by a lookup.
  struct Dim {
    std::int64_t extent;
    std::int64_t stride;
    int of_domain;
    int lookup;
    bool is_keyed;
  };
  using Dims = InlineVector<Dim, max_rank>;

  void add(const Dim& dim, std::int64_t& merged_extent) {
    const bool is_flipped = dim.stride < 0 && !dim.is_keyed;
    shape.push_back(dim.extent);
    view.strides.push_back(is_flipped ? -dim.stride : dim.stride);
    merged_extent *= dim.extent;
    if (!dim.is_keyed) values.add(dim.extent, dim.of_domain, is_flipped ? -1 : 1);
    if (is_flipped) {
      view.origin += dim.stride * (dim.extent - 1);
      values.start[dim.of_domain] = dim.extent - 1;
    }
  }
};

/// Sends the gradient of one read of one slot on. `x` is the formula over the read's box.
class LookupGradient {
 public:
  [[gnu::cold]] static void push(const LookupStages& stages, const Reindexings& shifts, const FormulaData& x, int slot,
                                 const PlainRead& read, Binding gradient, ReverseSweep& sweep) {
    const StageNode& target = *x.slots[slot].stage();
    const Plumbing& plumbing = target.pullback->plumbing;
    const std::int64_t elements = target.domain.numel();
    if (elements == 0) return;
    const DimSet broadcast = read.view.broadcast_dims() & ~read.key_dims;
    const Shape domain = reduced_shape(x.shape, broadcast, true);
    if (domain != x.shape) gradient = sweep.stage(plumbing.sum, x.shape, {gradient}, broadcast);

    const std::optional<LookupTable> of_rows = LookupTable::of_rows(read, domain, max(elements, domain.numel()));
    const LookupTable table = of_rows ? *of_rows : LookupTable::of_elements(read, domain, elements);
    const Shape key_domain = of_rows ? reduced_shape(domain, ~read.key_dims, true) : domain;
    Binding keys = keys_of(stages, shifts, x, slot, table, key_domain, sweep);

    // A copy lays the values out if strides cannot, or if their rows would be read with gaps.
    TableLayout layout = table.layout;
    const Shape rows{layout.outer, layout.count, layout.inner};
    gradient.apply(table.values);
    Binding values = before_copies(gradient, table.values.shape, *stages.copies);
    std::optional<Shape> strides = reshaped_strides(table.values.shape, values.strides, rows);
    if (!strides || (layout.inner > 1 && abs((*strides)[2]) > 1)) {
      values = sweep.stage(plumbing.copy, table.values.shape, {gradient});
      strides = row_major_strides(rows);
    }
    layout.values = {layout.outer > 1 ? (*strides)[0] : 0, (*strides)[1], (*strides)[2]};
    layout.table = {layout.rows * layout.inner, layout.inner, 1};

    keys.strides = {1};
    values.strides = *strides;
    keys = by_address(keys, {layout.count}, table.shape);
    values = by_address(values, rows, table.shape);
    Param params[params_of<TableLayout>];
    write_params(params, layout);
    const Binding sums = sweep.stage(stages.sum, table.shape, {keys, values}, 0, params);
    new_stage_of(sums).stored = true;
    sweep.add({table.view, x.slots[slot].owner}, sums, table.shape);
  }

 private:
  /// The formula's own address arithmetic gives the keys, once the slot has the strides of the key.
  [[gnu::cold]] static Binding keys_of(const LookupStages& stages, const Reindexings& shifts, const FormulaData& x,
                                       int slot, const LookupTable& table, const Shape& domain,
                                       const ReverseSweep& sweep) {
    const Outline& outline = stages.keys->outline;
    BindingList slots(static_cast<std::size_t>(outline.slots));
    for (int s = 0; s < outline.slots; ++s) {
      Binding& own = slots[static_cast<std::size_t>(s)];
      if (contains(stages.indices, s)) own = x.slots[s];
      if (s == slot) own = {table.key, nullptr};
      const bool is_needed = s == slot || contains(shifts.indices_for(1U << slot), s);
      own.set_strides(domain, is_needed ? own.strides : zero_strides(domain));
    }
    ParamList params(1);
    write_params(params.data(), 1U << slot);
    params.insert(params.end(), x.params, x.params + outline.params - 1);
    const auto set_stride = [&](const Reindexing& shift, std::int64_t stride) {
      write_params(params.data() + 1 + shift.stride_param(slot), stride);
    };
    for (int n = 0; n < shifts.count; ++n) {
      if (shifts.of[n].holds(slot)) set_stride(shifts.of[n], 0);
    }
    for (const PlainRead::Lookup& lookup : table.key_strides) set_stride(shifts.of[lookup.shift], lookup.stride);
    return sweep.stage(stages.keys, domain, slots, 0, params.data());
  }
};

}  // namespace tensorkit::detail
