#pragma once

// The work of `index_add` and `scatter_add`, once their arguments have been checked.

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include <tensorkit/backend/cpu/segmented_sum.hpp>
#include <tensorkit/backend/segmented_sum.hpp>
#include <tensorkit/core/overlap.hpp>
#include <tensorkit/plan/survey.hpp>
#include <tensorkit/tensor/deferred.hpp>
#include <tensorkit/tensor/run.hpp>
#include <tensorkit/tensor/transfer.hpp>
#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/algorithms/segmented_sum.cuh>
#endif

namespace tensorkit::detail {

/// `shape` as three extents: those before `dim` merged, that of `dim`, and those after it merged.
inline Shape around_dim(const Shape& shape, int dim) {
  return {reduced_shape(shape, ~first_members(dim), false).numel(), extent_along(shape, dim),
          reduced_shape(shape, first_members(dim + 1), false).numel()};
}

/// There are none if the dimensions before `dim`, or those after it, do not merge.
inline std::optional<RowStrides> row_strides(const Shape& shape, const Shape& strides, int dim) {
  const Shape merged = around_dim(shape, dim);
  const std::optional<Shape> found = reshaped_strides(shape, strides, merged);
  if (!found) return std::nullopt;
  return RowStrides{merged[0] > 1 ? (*found)[0] : 0, (*found)[1], (*found)[2]};
}

/// A tensor as it is now, of whatever type.
struct HeldTensor {
  Binding slot;
  Shape shape;

  template <class T, class B>
  HeldTensor(const char* op, const Tensor<T, B>& tensor)
      : slot(data_of(lazy(op, tensor)).slots[0]), shape(tensor.shape()) {}

  /// For work that is about to be queued. Throws if tensorkit has written the tensor since.
  void* used(const char* op) const {
    require_unchanged(op, slot, shape);
    slot.storage()->note_use();
    return reinterpret_cast<void*>(slot.origin * slot.size);
  }
};

/// Slices along `dim` of `values`, of T or Compute<T>, each to be added to the slice of a table that its key names.
template <class T, class B>
struct RowAddition {
  const char* op;
  Tensor<const std::int64_t, B> keys;
  /// It must have row strides.
  HeldTensor values;
  int dim;
  SumOf<T> scale = 1;

  /// `table` must have row strides, and must not overlap the values.
  void add_to(const HeldTensor& table) const {
    if (table.shape.numel() == 0 || values.shape.numel() == 0) return;
    const Shape merged = around_dim(table.shape, dim);
    const TableLayout layout{merged[0],
                             keys.numel(),
                             merged[1],
                             merged[2],
                             row_strides(values.shape, values.slot.strides, dim).value_or(RowStrides{}),
                             row_strides(table.shape, table.slot.strides, dim).value_or(RowStrides{})};
    const SegmentedSum<T> job{layout, used(keys), values.used(op), values.slot.size, table.used(op), sizeof(T), scale};
    table.slot.storage()->note_result();
    segmented_sum<TableMode::add>(keys.backend(), job);
  }
};

/// A copy of a tensor with rows added, or the same addition in place.
template <class T, class B>
class DeferredAddition final : public Deferred {
 public:
  /// The new tensor, which owns the work. The values must not overlap the input.
  static Tensor<T, B> start(const HeldTensor& input, const RowAddition<T, B>& addition, StatementEnd& statement) {
    const auto work = std::make_shared<DeferredAddition>(input, addition);
    statement.defer(work);
    return Internals::make<Tensor<T, B>>(work->result_, std::shared_ptr<Deferred>(work));
  }

  DeferredAddition(const HeldTensor& input, const RowAddition<T, B>& addition)
      : op_(addition.op),
        result_(empty<T>(input.shape, place_of_results(addition.keys.backend()))),
        input_(input),
        addition_(addition) {}

 private:
  void write_result() override {
    require_unchanged(op_, input_.slot, input_.shape);
    Internals::storage(result_)->note_use();
    copy_bits(op_, result_.backend(), input_.shape, input_.slot, access_of(op_, result_), copier_of<T, B>);
    Internals::storage(result_)->note_result();
    if (addition_) addition_->add_to({op_, result_});
    addition_.reset();
    input_.slot = {};
  }

  bool update_input(const Storage& storage, const Access& view, const Shape& shape) override {
    const bool is_input = &storage == input_.slot.storage() && input_.slot.Access::operator==(view) &&
                          shape == input_.shape && shape.numel() > 0;
    if (!is_input || !addition_) return false;
    if (may_overlap_itself(shape, view.strides) || !row_strides(shape, view.strides, addition_->dim)) return false;
    addition_->add_to(input_);
    write_log_of(storage).record(view, shape);
    // If the result is used after all, it is a plain copy of the updated input.
    input_.slot.version = write_log_of(storage).observe(false);
    addition_.reset();
    return true;
  }

  const char* op_;
  Tensor<T, B> result_;
  HeldTensor input_;
  std::optional<RowAddition<T, B>> addition_;
};

}  // namespace tensorkit::detail
