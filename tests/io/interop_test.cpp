// DLPack, std::span and mdspan. tests/python/ exchanges tensors with NumPy and PyTorch themselves.

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <experimental/mdspan>
#if __has_include(<cuda/std/mdspan>)
#include <cuda/std/mdspan>
#endif

#include <tensorkit/dlpack.hpp>
#include <tensorkit/mdspan.hpp>
#include <tensorkit/span.hpp>

#include "support/mdspan_views.hpp"
#include "support/thrown.hpp"

namespace interop_test {

namespace md = std::experimental;
namespace tk = tensorkit;
using Floats = std::vector<float>;
using testing::check_thrown;
using testing::thrown_by;

/// Another library's [2, 1, 3] tensor, which counts the calls to its deleter.
struct Producer {
  float values[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  std::int64_t shape[3] = {2, 1, 3};
  int deleted = 0;
  DLManagedTensorVersioned managed{
      .version = {1, 0},
      .manager_ctx = &deleted,
      .deleter = [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
      .flags = 0,
      .dl_tensor = {values, {kDLCPU, 0}, 3, {kDLFloat, 32, 1}, shape, nullptr, 0}};
};

TEST_CASE("from_dlpack views the producer's memory, and calls its deleter after the last handle", "[interop]") {
  Producer producer;
  DLTensor& source = producer.managed.dl_tensor;
  source.byte_offset = 2 * sizeof(float);
  CHECK(tk::dlpack_info(source).type == "float32");
  CHECK(tk::from_dlpack<float>(source).to_vector() == Floats{2, 3, 4, 5, 6, 7});

  std::int64_t strides[] = {-1, std::numeric_limits<std::int64_t>::min(), 2};
  source.strides = strides;
  tk::Tensor<float> row = tk::from_dlpack<float>(&producer.managed)[1];
  CHECK(row.data() == producer.values + 1);
  CHECK(row.to_vector() == Floats{1, 3, 5});
  CHECK(producer.deleted == 0);
  row = {};
  CHECK(producer.deleted == 1);

  DLManagedTensor legacy{source, nullptr, nullptr};
  CHECK(tk::from_dlpack<float>(&legacy).shape() == tk::Shape{2, 1, 3});
  producer.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  source.device.device_type = kDLCUDAHost;
  CHECK(!tk::from_dlpack<const float>(&producer.managed).backend().pinned);
}

TEST_CASE("from_dlpack refuses what it cannot view, and leaves it with the caller", "[interop]") {
  const auto error_after = [](void (*spoil)(DLManagedTensorVersioned&, DLTensor&)) {
    Producer producer;
    spoil(producer.managed, producer.managed.dl_tensor);
    const std::string error = thrown_by([&] { tk::from_dlpack<float>(&producer.managed); });
    CHECK(producer.deleted == 0);
    return error.substr(error.find("from_dlpack: ") + 13);
  };
  CHECK(error_after([](auto& m, auto&) { m.version.major = 2; }) == "DLPack 2.0 is not supported: only 1.x is");
  CHECK(error_after([](auto& m, auto&) { m.flags = 1; }) == "the tensor is read-only: ask for a const element type");
  CHECK(error_after([](auto&, auto& t) { t.dtype.code = kDLInt; }) == "the tensor holds int32, not float32");
  CHECK(error_after([](auto&, auto& t) { t.dtype.lanes = 4; }).starts_with("the type of code 2, 32 bits and 4 lanes"));
  CHECK(error_after([](auto&, auto& t) { t.dtype.code = kDLComplex; }).starts_with("the type of code 5"));
  CHECK(error_after([](auto&, auto& t) { t.device = {kDLCUDA, 1}; }).starts_with("the tensor is on cuda:1"));
  CHECK(error_after([](auto&, auto& t) { t.device = {kDLROCM, 0}; }).starts_with("the device type 10"));
  CHECK(error_after([](auto&, auto& t) { t.ndim = 9; }).starts_with("the tensor has 9 dimensions"));
  CHECK(error_after([](auto&, auto& t) { t.shape[0] = -1; }) == "shape [-1, 1, 3] has a negative extent");
  CHECK(error_after([](auto&, auto& t) { t.data = nullptr; }) == "the data is null");
  CHECK(error_after([](auto&, auto& t) { t.byte_offset = 2; }).starts_with("the data is not aligned"));
  CHECK(error_after([](auto&, auto& t) {
          static std::int64_t strides[] = {1, 1, std::int64_t{1} << 62};
          t.strides = strides;
        }).ends_with("reaches beyond any memory"));
}

TEST_CASE("to_dlpack describes a view, and keeps its memory until the deleter is called", "[interop]") {
  tk::bfloat16 values[6]{};
  bool freed = false;
  auto x = tk::from_blob(values, {2, 3}, tk::Cpu{}, [&](auto*) { freed = true; });
  DLManagedTensorVersioned* exported = tk::to_dlpack(tk::Tensor<const tk::bfloat16>(x.narrow(1, 1, 2).transpose(0, 1)));
  x = {};
  const DLTensor& t = exported->dl_tensor;
  CHECK((exported->version.major == 1 && exported->flags == DLPACK_FLAG_BITMASK_READ_ONLY));
  CHECK((t.dtype.code == kDLBfloat && t.dtype.bits == 16 && t.dtype.lanes == 1 && t.device.device_type == kDLCPU));
  CHECK((t.data == values + 1 && t.byte_offset == 0 && t.ndim == 2));
  CHECK(tk::Shape{t.shape[0], t.shape[1], t.strides[0], t.strides[1]} == tk::Shape{2, 2, 1, 3});
  CHECK(!freed);
  exported->deleter(exported);
  CHECK(freed);

  exported = tk::to_dlpack(tk::empty<bool>({0, 3}));
  CHECK((exported->dl_tensor.data == nullptr && exported->dl_tensor.dtype.code == kDLBool && exported->flags == 0));
  CHECK(tk::from_dlpack<bool>(exported).shape() == tk::Shape{0, 3});
  CHECK_THROWS_AS(tk::to_dlpack(x), tk::ValueError);
}

TEST_CASE("strides that are never used do not reach DLPack or a span", "[interop]") {
  float values[3] = {};
  for (const tk::Shape& shape : {tk::Shape{1, 3, 1}, tk::Shape{2, 3, 0}}) {
    const auto x = tk::from_blob(values, shape, tk::Shape{-7, 1, 0});
    DLManagedTensorVersioned* const exported = tk::to_dlpack(x);
    CHECK(tk::Shape(std::span(exported->dl_tensor.strides, 3)) == tk::Shape{3, 1, 1});
    exported->deleter(exported);
    CHECK(std::ssize(tk::to_span(x)) == shape.numel());
  }
}

TEST_CASE("spans and tensors view each other", "[interop]") {
  Floats values{1, 2, 3, 4, 5, 6};
  const auto x = tk::from_span(std::span(values), {2, 3});
  x[1].assign(x[0]);
  CHECK(values == Floats{1, 2, 3, 1, 2, 3});
  const tk::Tensor<const float> flat = tk::from_span(std::span<const float>(values));
  CHECK(flat.shape() == tk::Shape{6});
  CHECK((tk::to_span(x[1]).data() == &values[3] && tk::to_span(x[1]).size() == 3));
  check_thrown([&] { tk::from_span(std::span(values), {7}); }, "ShapeError: from_span: 6 values do not fill shape [7]");
  check_thrown([&] { tk::to_span(x.select(1, 0)); },
               "ValueError: to_span: shape [2] with strides [3] is not contiguous");
}

template <class Layout, class Extents = md::dextents<int, 2>, class T = float>
using View = md::mdspan<T, Extents, Layout>;

TEST_CASE("mdspans and tensors view each other", "[interop]") {
  float values[] = {1, 2, 3, 4, 5, 6};
  const auto x = tk::from_mdspan(View<md::layout_right>(values, 2, 3));
  CHECK(x.data() == values);
  CHECK(x.strides() == tk::Shape{3, 1});
  CHECK(tk::from_mdspan(View<md::layout_left>(values, 2, 3)).to_vector() == Floats{1, 3, 5, 2, 4, 6});
  using Point = View<md::layout_right, md::extents<int>, const float>;
  CHECK(tk::from_mdspan(Point(values + 4)).item() == 5);
  CHECK(tk::to_mdspan<Point>(x[1][0]).data_handle() == values + 3);

  const auto strided = tk::to_mdspan<View<md::layout_stride>>(x.slice(1, 0, 3, 2));
  CHECK(strided[std::array{1, 1}] == 6);
  CHECK(tk::from_mdspan(strided).to_vector() == Floats{1, 3, 4, 6});
  CHECK(tk::to_mdspan<View<md::layout_left, md::extents<int, 3, 2>>>(x.transpose(0, 1))[std::array{0, 1}] == 4);
  CHECK(tk::to_mdspan<View<md::layout_stride>>(x.narrow(1, 0, 0)).extent(0) == 2);
}

TEST_CASE("to_mdspan takes any view whose elements are distinct", "[interop]") {
  CHECK(testing::misplaced_in_mdspans<View<md::layout_stride, md::dextents<int, 3>>>() == 0);
  CHECK(tk::to_mdspan<View<md::layout_stride, md::extents<int>>>(tk::empty<float>({})).size() == 1);
  const auto view =
      tk::to_mdspan<View<md::layout_stride, md::dextents<int, 3>>>(tk::empty<float>({3, 1, 4}).transpose(0, 2));
  CHECK(view.mapping().strides() == std::array{1, 1, 4});
}

#if __has_include(<cuda/std/mdspan>)
// The build turns on the assertions of this implementation, which abort on strides that it does not allow.
TEST_CASE("to_mdspan meets the preconditions of libcu++", "[interop]") {
  namespace cu = cuda::std;
  CHECK(testing::misplaced_in_mdspans<cu::mdspan<float, cu::dextents<int, 3>, cu::layout_stride>>() == 0);
}
#endif

TEST_CASE("to_mdspan refuses a type that cannot describe the tensor", "[interop]") {
  const auto x = tk::empty<float>({2, 300});
  using Strided = View<md::layout_stride>;
  check_thrown([&] { tk::to_mdspan<Strided>(x[0]); }, "ShapeError: to_mdspan: shape [300] is not of rank 2");
  check_thrown([&] { tk::to_mdspan<View<md::layout_right, md::extents<int, 2, 3>>>(x); },
               "ShapeError: to_mdspan: dimension 1 of shape [2, 300] is not 3");
  CHECK(thrown_by([&] { tk::to_mdspan<View<md::layout_left>>(x); }).ends_with("use layout_stride"));
  CHECK_THROWS_AS(tk::to_mdspan<Strided>(x.flip(0)), tk::ValueError);
  CHECK_THROWS_AS(tk::to_mdspan<Strided>(x[0].expand({2, 300})), tk::ValueError);
  CHECK_THROWS_AS(tk::to_mdspan<Strided>(x[0].unfold(0, 3, 1)), tk::ValueError);
  using Narrow = View<md::layout_stride, md::dextents<std::uint8_t, 2>>;
  CHECK_THROWS_AS(tk::to_mdspan<Narrow>(x.narrow(1, 0, 2)), tk::ShapeError);
}

}  // namespace interop_test
