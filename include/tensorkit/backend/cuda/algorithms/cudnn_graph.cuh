#pragma once

// Builds and runs graphs of cuDNN's C API. NVIDIA's C++ frontend does the same, but takes nvcc over two minutes in each
// file that includes it.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include <cudnn.h>

#include <tensorkit/backend/array_layout.hpp>
#include <tensorkit/backend/cuda/algorithms/library.cuh>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>

namespace tensorkit::detail::cuda {

inline void check(cudnnStatus_t status, const char* action) {
  if (status != CUDNN_STATUS_SUCCESS) fail<DeviceError>("cuDNN", action, " failed: ", cudnnGetErrorString(status));
}

inline cudnnHandle_t new_cudnn_handle() {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "starting");
  return handle;
}

using CudnnHandle = PooledHandle<cudnnHandle_t, &new_cudnn_handle>;

class CudnnDescriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;

  explicit CudnnDescriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check(cudnnBackendCreateDescriptor(type, &made), "describing a graph");
    owner_.reset(made, cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t get() const { return owner_.get(); }

  template <class T>
  const CudnnDescriptor& set_all(Attribute name, cudnnBackendAttributeType_t type, std::size_t count,
                                 const T* values) const {
    check(
        cudnnBackendSetAttribute(get(), name, type, static_cast<std::int64_t>(count), static_cast<const void*>(values)),
        "describing a graph");
    return *this;
  }

  template <class T>
  const CudnnDescriptor& set(Attribute name, cudnnBackendAttributeType_t type, const T& value) const {
    return set_all(name, type, 1, &value);
  }

  const CudnnDescriptor& set(Attribute name, const CudnnDescriptor& other) const {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }

  /// Reads up to `count` values, and returns how many there were.
  template <class T>
  std::int64_t read(Attribute name, cudnnBackendAttributeType_t type, std::int64_t count, T* values) const {
    check(cudnnBackendGetAttribute(get(), name, type, count, &count, static_cast<void*>(values)), "choosing an engine");
    return count;
  }

  /// False if cuDNN does not support what has been described.
  bool try_to_finish() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

  const CudnnDescriptor& finish() const {
    check(cudnnBackendFinalize(get()), "describing a graph");
    return *this;
  }

 private:
  std::shared_ptr<void> owner_;
};

/// A graph that is ready to run.
struct CudnnPlan {
  CudnnDescriptor plan;
  std::int64_t workspace_bytes;
  /// The numbers of the graph's arrays and scalars.
  std::vector<std::int64_t> arguments;
  /// The plan may refer to these.
  std::vector<CudnnDescriptor> parts;

  /// `addresses` has an entry for each number. That of a scalar is on the host.
  void run(int device, cudnnHandle_t handle, std::span<void* const> addresses) const {
    std::vector<void*> given;
    given.reserve(arguments.size());
    for (const std::int64_t number : arguments) given.push_back(addresses[static_cast<std::size_t>(number)]);
    const LibraryWorkspace workspace(device, workspace_bytes);
    const CudnnDescriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, arguments.size(), arguments.data())
        .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, given.size(), given.data())
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace.data())
        .finish();
    check(cudnnSetStream(handle, current_stream()), "choosing the stream");
    check(cudnnBackendExecute(handle, plan.get(), pack.get()), "running a graph");
  }
};

template <class T>
inline constexpr cudnnDataType_t cudnn_type = (std::is_same_v<T, half>)       ? CUDNN_DATA_HALF
                                              : (std::is_same_v<T, bfloat16>) ? CUDNN_DATA_BFLOAT16
                                              : (std::is_same_v<T, float>)    ? CUDNN_DATA_FLOAT
                                                                              : CUDNN_DATA_DOUBLE;

/// The plan that `make` gave for the first problem with these bytes and numbers. Plans are never freed, since a CUDA
/// graph may hold their kernels.
template <class Problem, class Make>
const std::optional<CudnnPlan>& cached_plan(const Problem& problem, std::initializer_list<int> numbers,
                                            const Make& make) {
  static std::mutex mutex;
  static auto* const plans = new std::map<std::string, std::optional<CudnnPlan>>;
  std::string name(reinterpret_cast<const char*>(&problem), sizeof(problem));
  name.append(reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(int));
  const std::lock_guard lock(mutex);
  if (const auto found = plans->find(name); found != plans->end()) return found->second;
  const OutsideCapture outside;
  return plans->emplace(name, make()).first->second;
}

/// Each op takes its result, which is an array or an intermediate value, and returns that. Ops compute in `float`.
class CudnnGraph {
 public:
  using Layout = ArrayLayout<4>;

  struct Value {
    CudnnDescriptor descriptor;
    Layout layout;
  };

  Value array(std::int64_t number, cudnnDataType_t type, const Layout& layout, std::int64_t alignment = 16) {
    arguments_.push_back(number);
    return tensor(number, type, layout, false, false, alignment);
  }

  Value scalar(std::int64_t number) {
    arguments_.push_back(number);
    return tensor(number, CUDNN_DATA_FLOAT, {{1, 1, 1, 1}, {1, 1, 1, 1}}, false, true);
  }

  Value intermediate(const Layout& layout, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return tensor(next_number_++, type, layout, true, false);
  }

  Value product(const Value& a, const Value& b, const Value& result) {
    const CudnnDescriptor options = part(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    options.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT).finish();
    operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
        .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
        .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor)
        .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, options)
        .finish();
    return result;
  }

  /// Reduces the dimensions in which the result has extent 1.
  Value reduction(cudnnReduceTensorOp_t kind, const Value& x, const Value& result) {
    const CudnnDescriptor options = part(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    options.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, kind)
        .finish();
    operation(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
        .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor)
        .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, options)
        .finish();
    return result;
  }

  /// The same elements under the result's layout.
  Value view(const Value& x, const Value& result) {
    operation(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor)
        .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.descriptor)
        .finish();
    return result;
  }

  /// `axis` is for CUDNN_POINTWISE_GEN_INDEX.
  Value pointwise(cudnnPointwiseMode_t mode, std::initializer_list<Value> operands, const Value& result,
                  std::int64_t axis = 0) {
    const CudnnDescriptor options = part(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    options.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
             mode == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT);
    if (mode == CUDNN_POINTWISE_GEN_INDEX) options.set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis);
    const CudnnDescriptor op = operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    op.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, options.finish());
    constexpr CudnnDescriptor::Attribute ports[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                                    CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                                    CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
    const CudnnDescriptor::Attribute* port = ports;
    for (const Value& operand : operands) op.set(*port++, operand.descriptor);
    op.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor).finish();
    return result;
  }

  /// The same into an intermediate value that is like the first operand.
  Value pointwise(cudnnPointwiseMode_t mode, std::initializer_list<Value> operands) {
    return pointwise(mode, operands, intermediate(operands.begin()->layout));
  }

  /// Takes the first deterministic engine that cuDNN's heuristics suggest, of those without any of the `unwanted`
  /// notes. There is none if it supports no such graph.
  std::optional<CudnnPlan> plan(cudnnHandle_t handle, std::span<const cudnnBackendNumericalNote_t> unwanted = {}) {
    const CudnnDescriptor graph = part(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    graph.set_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations_.size(), operations_.data())
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
    if (!graph.try_to_finish()) return std::nullopt;
    const CudnnDescriptor heuristics = part(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A);
    if (!heuristics.try_to_finish()) return std::nullopt;
    const std::size_t first = parts_.size();
    cudnnBackendDescriptor_t choices[most_choices];
    for (cudnnBackendDescriptor_t& choice : choices) choice = part(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
    const std::int64_t count =
        heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, most_choices, choices);
    for (std::int64_t c = 0; c < min(count, most_choices); ++c) {
      const CudnnDescriptor& choice = parts_[first + static_cast<std::size_t>(c)];
      CudnnPlan made{CudnnDescriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR), 0, arguments_, parts_};
      made.plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, choice);
      if (!is_acceptable(choice, unwanted) || !made.plan.try_to_finish()) continue;
      made.plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &made.workspace_bytes);
      return made;
    }
    return std::nullopt;
  }

 protected:
  CudnnDescriptor part(cudnnBackendDescriptorType_t type) { return parts_.emplace_back(type); }

  CudnnDescriptor operation(cudnnBackendDescriptorType_t type) {
    CudnnDescriptor op = part(type);
    operations_.push_back(op.get());
    return op;
  }

 private:
  static constexpr std::int64_t most_choices = 64;

  static bool is_acceptable(const CudnnDescriptor& choice, std::span<const cudnnBackendNumericalNote_t> unwanted) {
    const CudnnDescriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendDescriptor_t filled = engine.get();
    choice.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &filled);
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    for (std::int64_t n = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                      CUDNN_NUMERICAL_NOTE_TYPE_COUNT, notes);
         n-- > 0;) {
      if (notes[n] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || std::ranges::count(unwanted, notes[n]) > 0) return false;
    }
    return true;
  }

  Value tensor(std::int64_t number, cudnnDataType_t type, Layout layout, bool is_virtual, bool is_on_host,
               std::int64_t alignment = 16) {
    // A dimension of extent 1 may have any stride here, but cuDNN wants the one that it would have if it were longer.
    for (int d = 3; d >= 0; --d) {
      if (layout.stride[d] == 0) layout.stride[d] = d == 3 ? 1 : span_after(layout, d);
    }
    const CudnnDescriptor descriptor = part(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    descriptor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
        .set_all(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, layout.extent)
        .set_all(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, layout.stride)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, number)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, is_on_host)
        .finish();
    return {descriptor, layout};
  }

  static std::int64_t span_after(const Layout& layout, int dim) {
    std::int64_t span = 1;
    for (int d = dim + 1; d < 4; ++d) span = max(span, layout.extent[d] * layout.stride[d]);
    return span;
  }

  std::vector<CudnnDescriptor> parts_;
  std::vector<cudnnBackendDescriptor_t> operations_;
  std::vector<std::int64_t> arguments_;
  /// Above the numbers of arrays and scalars.
  std::int64_t next_number_ = 1000;
};

}  // namespace tensorkit::detail::cuda
