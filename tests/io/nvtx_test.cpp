// Stands in for a profiler, through the entry point that NVTX gives to one that is linked in.

#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <tensorkit/tensorkit.hpp>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <tensorkit/nvtx.hpp>

namespace nvtx_test {

namespace tk = tensorkit;

std::vector<std::string> ranges;
int depth = 0;

int push(const char* name) {
  ranges.push_back(std::string(static_cast<std::size_t>(depth), '>') + name);
  return depth++;
}

int pop() { return --depth; }

int attach(NvtxGetExportTableFunc_t table_of) {
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count);
  *functions[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(&push);
  *functions[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(&pop);
  return 1;
}

struct MyOwnOp {
  float operator()(float x) const { return x; }
};

TEST_CASE("NVTX ranges name the ops, while they are switched on", "[nvtx]") {
  InitializeInjectionNvtx2_fnptr = &attach;
  const auto x = tk::ones<float>({4, 8});
  const auto work = [&] { x.assign(tk::softmax(tk::map(MyOwnOp{}, x), 1)); };
  work();
  CHECK(ranges.empty());

  tk::enable_nvtx();
  work();
  CHECK_THROWS_AS(x[0].expand({4, 8}).assign(x), tk::ValueError);
  tk::enable_nvtx(false);
  work();

  CAPTURE(ranges);
  CHECK(depth == 0);
  REQUIRE(ranges.size() == 3);
  CHECK(ranges[0].starts_with("assign: "));
  for (const char* op : {" my_own_op", " exp", " subtract", " reciprocal_of_sum"})
    CHECK(ranges[0].find(op) != std::string::npos);
  CHECK(ranges[1].starts_with(">pass over [1, 4, 8]: "));
  CHECK(ranges[1].find("softmax") != std::string::npos);
  CHECK(ranges[2] == "assign");
}

}  // namespace nvtx_test
#else
TEST_CASE("NVTX ranges name the ops, while they are switched on", "[nvtx]") { SKIP("There are no NVTX headers."); }
#endif
