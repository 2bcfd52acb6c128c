#pragma once

// Convolutions through oneDNN 2 or 3, if its header can be found. It keeps the kernels that it has compiled.
// nvcc 13.0 cannot compile its C++ interface.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <tensorkit/backend/convolution.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#if __has_include(<oneapi/dnnl/dnnl.h>)
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

namespace tensorkit::detail::cpu {

/// It owns all that it makes. The arrays are copied to and from the layouts that oneDNN prefers.
class OneDnnConvolution {
  using Part = ConvolutionPart;
#if DNNL_VERSION_MAJOR < 3
  using Layout = const dnnl_memory_desc_t*;
#else
  using Layout = const_dnnl_memory_desc_t;
#endif

 public:
  OneDnnConvolution(const ConvolutionProblem& problem, dnnl_data_type_t type)
      : problem_(problem),
        type_(type),
        stream_(made(&dnnl_stream_destroy, &dnnl_stream_create, engine(), dnnl_stream_default_flags)) {}

  /// False if oneDNN has no kernel for the problem.
  bool run(Part wanted, const ConvolutionArrays& arrays) {
    auto* description = described(Part::output, wanted != Part::output, nullptr);
    if (description && wanted != Part::output) description = described(wanted, true, description);
    if (!description) return false;
    const int names[] = {wanted == Part::input ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
                         wanted == Part::weight ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS,
                         wanted == Part::output ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST};
    void* const addresses[] = {arrays.input, arrays.weight, arrays.output};
    Array given[3] = {};
    Array used[3] = {};
    dnnl_exec_arg_t arguments[3] = {};
    for (int part = 0; part < 3; ++part) {
      used[part] = given[part] = array(layout_of(static_cast<Part>(part), true), addresses[part]);
      const Layout preferred = dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, names[part]);
      if (dnnl_memory_desc_equal(preferred, given[part].layout) == 0) {
        const auto copy = std::make_shared<HostStorage>(dnnl_memory_desc_get_size(preferred));
        owned_.push_back(copy);
        used[part] = array(preferred, copy->data());
      }
      if (static_cast<Part>(part) != wanted) reorder(given[part], used[part]);
      arguments[part] = {names[part], used[part].memory};
    }
    execute(description, arguments);
    reorder(used[static_cast<int>(wanted)], given[static_cast<int>(wanted)]);
    return true;
  }

 private:
  struct Array {
    Layout layout;
    dnnl_memory_t memory;
  };

  static void check(dnnl_status_t status) {
    if (status != dnnl_success) fail<DeviceError>("oneDNN", "a convolution failed: ", dnnl_status2str(status));
  }

  static dnnl_engine_t engine() {
    static auto* const host = [] {
      dnnl_engine_t created = nullptr;
      check(dnnl_engine_create(&created, dnnl_cpu, 0));
      return created;
    }();
    return host;
  }

  template <class T, class Create, class... Arguments>
  T* made(dnnl_status_t (*destroy)(T*), Create create, Arguments... arguments) {
    T* handle = nullptr;
    check(create(&handle, arguments...));
    owned_.push_back(std::shared_ptr<T>(handle, destroy));
    return handle;
  }

  Array array(Layout layout, void* address) {
    return {layout, made(&dnnl_memory_destroy, &dnnl_memory_create, layout, engine(), address)};
  }

  void execute(const_dnnl_primitive_desc_t description, std::span<const dnnl_exec_arg_t> arguments) {
    const auto* const primitive = made(&dnnl_primitive_destroy, &dnnl_primitive_create, description);
    check(dnnl_primitive_execute(primitive, stream_, static_cast<int>(arguments.size()), arguments.data()));
    check(dnnl_stream_wait(stream_));
  }

  void reorder(const Array& from, const Array& to) {
    if (from.memory == to.memory) return;
    const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, from.memory}, {DNNL_ARG_TO, to.memory}};
    execute(made(&dnnl_primitive_desc_destroy, &dnnl_reorder_primitive_desc_create, from.layout, engine(), to.layout,
                 engine(), nullptr),
            arguments);
  }

  /// Row-major, or else left to oneDNN.
  Layout layout_of(Part part, bool is_plain) {
    Shape shape = problem_.shape_of(part);
    if (part == Part::weight && problem_.groups > 1)
      shape = {problem_.groups, problem_.outputs, shape[1], shape[2], shape[3]};
    const dnnl_format_tag_t tag = !is_plain ? dnnl_format_tag_any : shape.size() == 4 ? dnnl_abcd : dnnl_abcde;
#if DNNL_VERSION_MAJOR < 3
    const auto layout = std::make_shared<dnnl_memory_desc_t>();
    owned_.push_back(layout);
    check(dnnl_memory_desc_init_by_tag(layout.get(), shape.size(), shape.begin(), type_, tag));
    return layout.get();
#else
    return made(&dnnl_memory_desc_destroy, &dnnl_memory_desc_create_with_tag, shape.size(), shape.begin(), type_, tag);
#endif
  }

  /// Null if there is no kernel. A gradient needs the description of the `forward` pass.
  dnnl_primitive_desc_t described(Part wanted, bool trains, const_dnnl_primitive_desc_t forward) {
    const Layout x = layout_of(Part::input, false);
    const Layout w = layout_of(Part::weight, false);
    const Layout y = layout_of(Part::output, false);
    const dnnl_dims_t steps = {problem_.rows.step, problem_.columns.step};
    const dnnl_dims_t gaps = {problem_.rows.dilation - 1, problem_.columns.dilation - 1};
    const dnnl_dims_t pads = {problem_.rows.padding, problem_.columns.padding};
    const dnnl_prop_kind_t kind = trains ? dnnl_forward_training : dnnl_forward_inference;
    constexpr dnnl_alg_kind_t direct = dnnl_convolution_direct;
    dnnl_primitive_desc_t result = nullptr;
#if DNNL_VERSION_MAJOR < 3
    dnnl_convolution_desc_t op;
    check(wanted == Part::input
              ? dnnl_dilated_convolution_backward_data_desc_init(&op, direct, x, w, y, steps, gaps, pads, pads)
          : wanted == Part::weight ? dnnl_dilated_convolution_backward_weights_desc_init(&op, direct, x, w, nullptr, y,
                                                                                         steps, gaps, pads, pads)
                                   : dnnl_dilated_convolution_forward_desc_init(&op, kind, direct, x, w, nullptr, y,
                                                                                steps, gaps, pads, pads));
    const dnnl_status_t status = dnnl_primitive_desc_create(&result, &op, nullptr, engine(), forward);
#else
    const dnnl_status_t status =
        wanted == Part::input ? dnnl_convolution_backward_data_primitive_desc_create(
                                    &result, engine(), direct, x, w, y, steps, gaps, pads, pads, forward, nullptr)
        : wanted == Part::weight
            ? dnnl_convolution_backward_weights_primitive_desc_create(&result, engine(), direct, x, w, nullptr, y,
                                                                      steps, gaps, pads, pads, forward, nullptr)
            : dnnl_convolution_forward_primitive_desc_create(&result, engine(), kind, direct, x, w, nullptr, y, steps,
                                                             gaps, pads, pads, nullptr);
#endif
    if (status == dnnl_unimplemented) return nullptr;
    check(status);
    owned_.emplace_back(result, &dnnl_primitive_desc_destroy);
    return result;
  }

  const ConvolutionProblem& problem_;
  dnnl_data_type_t type_;
  std::vector<std::shared_ptr<void>> owned_;
  dnnl_stream_t stream_;
};

inline bool has_bfloat16_instructions() {
  return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16;
}

/// oneDNN is slow in a type that the CPU has no instructions for, so the arrays are widened to float.
template <NarrowFloat T>
bool convolved_in_float(const ConvolutionProblem& problem, ConvolutionPart wanted, const ConvolutionArrays& arrays) {
  const auto count_of = [&](int part) { return problem.shape_of(static_cast<ConvolutionPart>(part)).numel(); };
  const auto bytes_of = [&](int part) { return static_cast<std::size_t>(count_of(part)) * sizeof(float); };
  const HostStorage wide[] = {HostStorage(bytes_of(0)), HostStorage(bytes_of(1)), HostStorage(bytes_of(2))};
  void* const narrow[] = {arrays.input, arrays.weight, arrays.output};
  const auto convert = [&]<class To, class From>(int part, To* to, const From* from) {
    for_each_index(count_of(part), [to, from](std::int64_t i) { to[i] = static_cast<To>(from[i]); });
  };
  const int result = static_cast<int>(wanted);
  for (int part = 0; part < 3; ++part) {
    if (part != result) convert(part, static_cast<float*>(wide[part].data()), static_cast<T*>(narrow[part]));
  }
  if (!OneDnnConvolution(problem, dnnl_f32).run(wanted, {wide[0].data(), wide[1].data(), wide[2].data()})) return false;
  convert(result, static_cast<T*>(narrow[result]), static_cast<float*>(wide[result].data()));
  return true;
}

/// Returns false, having done nothing, if the problem is too small to gain from oneDNN, or too large for it.
template <class T>
  requires std::same_as<Compute<T>, float>
bool convolved_by_library(const Cpu& /*cpu*/, const ConvolutionProblem& problem, ConvolutionPart wanted,
                          const ConvolutionArrays& arrays) {
  const std::int64_t outputs = problem.shape_of(ConvolutionPart::output).numel();
  const std::int64_t depth = problem.inputs * problem.rows.size * problem.columns.size;
  const std::int64_t largest = max(outputs, problem.shape_of(ConvolutionPart::input).numel()) / problem.batch;
  if (outputs < tuning::min_onednn_products / depth || largest >> 28 != 0) return false;
  if constexpr (NarrowFloat<T>) {
    const bool is_native = std::same_as<T, bfloat16> && has_bfloat16_instructions();
    return (is_native && OneDnnConvolution(problem, dnnl_bf16).run(wanted, arrays)) ||
           convolved_in_float<T>(problem, wanted, arrays);
  } else {
    return OneDnnConvolution(problem, dnnl_f32).run(wanted, arrays);
  }
}

}  // namespace tensorkit::detail::cpu

namespace tensorkit::detail {

using cpu::convolved_by_library;

}  // namespace tensorkit::detail

#endif
