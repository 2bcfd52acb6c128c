#pragma once

// Convolutions through cuDNN, if its header can be found.

#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

#include <tensorkit/backend/convolution.hpp>
#include <tensorkit/core/backend.hpp>
#if __has_include(<cudnn_graph.h>)
#include <tensorkit/backend/cuda/algorithms/cudnn_graph.cuh>

namespace tensorkit::detail::cuda {

/// The arguments are numbered as the parts are.
class ConvolutionGraph : public CudnnGraph {
 public:
  ConvolutionGraph(const ConvolutionProblem& problem, ConvolutionPart wanted, cudnnDataType_t type,
                   std::int64_t alignment) {
    const bool is_double = type == CUDNN_DATA_DOUBLE;
    const CudnnDescriptor options = part(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    const auto set_both = [&](CudnnDescriptor::Attribute name, std::int64_t Sliding::* field) {
      const std::int64_t both[] = {problem.rows.*field, problem.columns.*field};
      options.set_all(name, CUDNN_TYPE_INT64, 2, both);
    };
    options.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, is_double ? type : CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::int64_t{2});
    set_both(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &Sliding::padding);
    set_both(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &Sliding::padding);
    set_both(CUDNN_ATTR_CONVOLUTION_DILATIONS, &Sliding::dilation);
    set_both(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &Sliding::step);

    const Form& form = forms[static_cast<int>(wanted)];
    const CudnnDescriptor op = operation(form.operation);
    op.set(form.options, options.finish());
    for (int number = 0; number < 3; ++number) {
      const Shape shape = problem.shape_of(static_cast<ConvolutionPart>(number));
      op.set(form.arrays[number],
             array(number, type, Layout::of(shape, row_major_strides(shape)), alignment).descriptor);
    }
    if (is_double) {
      op.set(form.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(form.beta, CUDNN_TYPE_DOUBLE, 0.0).finish();
    } else {
      op.set(form.alpha, CUDNN_TYPE_FLOAT, 1.0F).set(form.beta, CUDNN_TYPE_FLOAT, 0.0F).finish();
    }
  }

 private:
  struct Form {
    cudnnBackendDescriptorType_t operation;
    CudnnDescriptor::Attribute options;
    CudnnDescriptor::Attribute alpha;
    CudnnDescriptor::Attribute beta;
    CudnnDescriptor::Attribute arrays[3];
  };

  static constexpr Form forms[] = {
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY}},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY}},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
        CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}}};
};

/// Returns false, having done nothing, if cuDNN does not take the problem.
template <class T>
bool convolved_by_library(const Cuda& gpu, const ConvolutionProblem& problem, ConvolutionPart wanted,
                          const ConvolutionArrays& arrays) {
  void* const addresses[] = {arrays.input, arrays.weight, arrays.output};
  std::uintptr_t low_bits = 16;
  for (int number = 0; number < 3; ++number) {
    if (problem.shape_of(static_cast<ConvolutionPart>(number)).numel() >> 31 != 0) return false;
    low_bits |= reinterpret_cast<std::uintptr_t>(addresses[number]);
  }
  const auto alignment = static_cast<int>(low_bits & -low_bits);
  const DeviceScope scope(gpu.device);
  const CudnnHandle handle(gpu.device);
  const std::optional<CudnnPlan>& plan =
      cached_plan(problem, {gpu.device, cudnn_type<T>, static_cast<int>(wanted), alignment}, [&] {
        std::vector unwanted{CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                             CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION};
        if (std::is_same_v<T, float> && problem.allows_tf32 == 0) unwanted.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
        return ConvolutionGraph(problem, wanted, cudnn_type<T>, alignment).plan(handle, unwanted);
      });
  if (plan) plan->run(gpu.device, handle, addresses);
  return plan.has_value();
}

}  // namespace tensorkit::detail::cuda

namespace tensorkit::detail {

using cuda::convolved_by_library;

}  // namespace tensorkit::detail

#endif
