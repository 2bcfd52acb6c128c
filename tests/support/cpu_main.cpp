// The main function of programs that are run once for each instruction set. TENSORKIT_ISA is only a cap, so on a CPU
// without the named set the tests would run on a lower one, and pass.

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include <catch2/catch_session.hpp>

#include <tensorkit/simd/isa.hpp>

int main(int argc, char** argv) {
  using tensorkit::detail::InstructionSet;
  constexpr int skip_status = 77;
  const char* const variable = std::getenv("TENSORKIT_ISA");
  const std::string_view name = variable ? variable : "";
  const InstructionSet wanted = name == "avx512" ? InstructionSet::avx512
                                : name == "avx2" ? InstructionSet::avx2
                                                 : InstructionSet::baseline;
  if (tensorkit::detail::supported_instruction_set() < wanted) {
    std::printf("This CPU lacks %s, so no test was run.\n", variable);
    return skip_status;
  }
  // Catch2 returns the number of failures, which could be mistaken for `skip_status`.
  return Catch::Session().run(argc, argv) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
