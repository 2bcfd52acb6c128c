#pragma once

// Written by tools/fit_polynomials.py; do not edit. Polynomials start at their highest power. Their
// errors are relative to the function's result, in units of half the type's epsilon.

namespace tensorkit::math::detail {

template <class T>
struct Coefficients;

// clang-format off
template <>
struct Coefficients<float> {
  static constexpr int quadrant_bits = 12;
  static constexpr double erf_limit = 4;
  static constexpr double erfc_limit = 10.5;
  static constexpr double erfc_pivot = 2;

  /// log(2), in positive pieces; an exponent times the first is exact.
  static constexpr float ln2[] = {
      0x1.62e4p-1F, 0x1.7f7d1cp-20F,
  };

  /// log10(2), likewise.
  static constexpr float log10_2[] = {
      0x1.344p-2F, 0x1.3509f6p-18F,
  };

  /// 2 / 3.
  static constexpr float two_thirds[] = {
      0x1.555556p-1F, -0x1.555556p-26F,
  };

  /// pi / 2.
  static constexpr float half_pi[] = {
      0x1.921fb6p+0F, -0x1.777a5cp-25F, -0x1.ee59dap-50F,
  };

  /// pi / 2; an integer of quadrant_bits times any piece but the last is exact.
  static constexpr float half_pi_short[] = {
      0x1.922p+0F, -0x1.2aep-18F, -0x1.deap-31F, 0x1.184698p-44F,
  };

  /// exp(r) = 1 + r + r^2 P(r); error 0.23.
  static constexpr float exp[] = {
      0x1.6b71c4p-10F, 0x1.1227cap-7F, 0x1.555718p-5F, 0x1.5554bp-3F,
      0x1.fffffep-2F,
  };

  /// 2^f = 1 + f P(f); error 1.38.
  static constexpr float rough_exp2[] = {
      0x1.e968bp-10F, 0x1.277c3p-7F, 0x1.c91c0ep-5F, 0x1.ebdb6ap-3F,
      0x1.62e4bap-1F,
  };

  /// log(1 + f) = f + f^2 P(f); error 0.51.
  static constexpr float log[] = {
      0x1.65fbccp-4F, -0x1.25167ep-3F, 0x1.3182d2p-3F, -0x1.535a0ep-3F,
      0x1.98d2b2p-3F, -0x1.0004bp-2F, 0x1.5556f4p-2F, -0x1.fffffap-2F,
  };

  /// log(1 + f) = f + f^2 P(f), within one piece; error 0.04.
  static constexpr float piece_log[] = {
      -0x1.ff2a7p-3F, 0x1.55609ap-2F, -0x1.000002p-1F,
  };

  /// log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2); error 0.02.
  static constexpr float pow_log[] = {
      0x1.dfa076p-3F, 0x1.245282p-2F, 0x1.999ap-2F,
  };

  /// sin(r) = r + r^3 P(r^2); error 0.07.
  static constexpr float sin[] = {
      -0x1.9919dp-13F, 0x1.1106c2p-7F, -0x1.555544p-3F,
  };

  /// cos(r) = 1 + r^2 P(r^2); error 0.00.
  static constexpr float cos[] = {
      0x1.999f4p-16F, -0x1.6c0b12p-10F, 0x1.555548p-5F, -0x1p-1F,
  };

  /// asin(x) = x + x^3 P(x^2); error 0.08.
  static constexpr float asin[] = {
      0x1.5959aap-5F, 0x1.8c415ap-6F, 0x1.747b72p-5F, 0x1.330206p-4F,
      0x1.5555c8p-3F,
  };

  /// atan(x) = x + x^3 P(x^2); error 0.28.
  static constexpr float atan[] = {
      0x1.7ec274p-9F, -0x1.0c243p-6F, 0x1.61f768p-5F, -0x1.3553f6p-4F,
      0x1.b4dfdcp-4F, -0x1.230abp-3F, 0x1.9978eep-3F, -0x1.5554dcp-2F,
  };

  /// log(1 - erf(x)) = x P(x) - x; error 0.65.
  static constexpr float erf[] = {
      -0x1.54f264p-15F, 0x1.8eff1ep-12F, -0x1.47c2b4p-10F, -0x1.b3c9bep-13F,
      0x1.3c97aap-6F, -0x1.a52152p-4F, -0x1.45f296p-1F, -0x1.06ebaep-3F,
  };

  /// (1 + 2 x) exp(x^2) erfc(x) = 1 + u P(2 u - 1), u = x / (x + erfc_pivot); error 0.34.
  static constexpr float erfc[] = {
      -0x1.9dceacp-11F, -0x1.b0b488p-10F, 0x1.180acap-8F, 0x1.a90f0ap-7F,
      -0x1.dca79ep-6F, -0x1.44daaap-4F, 0x1.a1330ap-2F, -0x1.7a9dcp-1F,
      0x1.1ba03ap-1F,
  };

  /// lgamma(2 + t) = t P(t); error 0.26.
  static constexpr float lgamma[] = {
      -0x1.4a03b6p-12F, 0x1.28ebb8p-11F, -0x1.2e27c2p-10F, 0x1.7995b2p-9F,
      -0x1.e4739ap-8F, 0x1.513476p-6F, -0x1.13df94p-4F, 0x1.4a34ccp-2F,
      0x1.b0ee6p-2F,
  };

  /// A short s near log2(1 + k / 31).
  alignas(64) static constexpr float log_steps[] = {
      0x0p+0F, 0x1.774p-5F, 0x1.74fp-4F, 0x1.10dp-3F,
      0x1.5fe8p-3F, 0x1.b8ap-3F, 0x1.0588p-2F, 0x1.2d54p-2F,
      0x1.529p-2F, 0x1.780cp-2F, 0x1.9a24p-2F, 0x1.bdf8p-2F,
      0x1.e308p-2F, 0x1.02a6p-1F, 0x1.1382p-1F, 0x1.2464p-1F,
      0x1.3382p-1F, 0x1.4384p-1F, 0x1.5264p-1F, 0x1.620ep-1F,
      0x1.7036p-1F, 0x1.7e4cp-1F, 0x1.8bcp-1F, 0x1.999ep-1F,
      0x1.a796p-1F, 0x1.b52ep-1F, 0x1.c278p-1F, 0x1.ce88p-1F,
      0x1.db7p-1F, 0x1.e7dep-1F, 0x1.f32ep-1F, 0x1p+0F,
  };

  /// 2^-s, whose rounding is slight by the choice of s.
  alignas(64) static constexpr float log_factors[] = {
      0x1p+0F, 0x1.efffb8p-1F, 0x1.e0af9ap-1F, 0x1.d2d792p-1F,
      0x1.c682c4p-1F, 0x1.b910ecp-1F, 0x1.acee14p-1F, 0x1.a1878cp-1F,
      0x1.972338p-1F, 0x1.8cefe8p-1F, 0x1.83e1a8p-1F, 0x1.7a9672p-1F,
      0x1.71353cp-1F, 0x1.68be3p-1F, 0x1.609a3cp-1F, 0x1.58a282p-1F,
      0x1.51a73ep-1F, 0x1.4a6a22p-1F, 0x1.43d3cap-1F, 0x1.3d0852p-1F,
      0x1.3703b6p-1F, 0x1.3123c8p-1F, 0x1.2ba1f2p-1F, 0x1.260f58p-1F,
      0x1.208d1ep-1F, 0x1.1b4a1ep-1F, 0x1.163d0ep-1F, 0x1.11bb5p-1F,
      0x1.0cfd8ep-1F, 0x1.08807ep-1F, 0x1.047b62p-1F, 0x1p-1F,
  };

  /// erf(k erf_width + r) = P_k(r), a row of 32 for each power; error 1.02.
  alignas(64) static constexpr float erf_pieces[] = {
      0x1.0750a4p-6F, 0x1.17c664p-4F, 0x1.0bd4bep-3F, 0x1.57dfcp-3F,
      0x1.8103eep-3F, 0x1.653fccp-3F, 0x1.25ca32p-3F, 0x1.af14b4p-4F,
      0x1.e85f98p-5F, 0x1.e04f72p-7F, -0x1.a5096p-7F, -0x1.3e56acp-5F,
      -0x1.8706p-5F, -0x1.8b8a0ap-5F, -0x1.887734p-5F, -0x1.2b1a9ep-5F,
      -0x1.a636b2p-6F, -0x1.2cf946p-6F, -0x1.3fa0bp-6F, -0x1.ccdfep-8F,
      -0x1.63ebcep-9F, -0x1.0d88eep-7F, -0x1.122292p-9F, -0x1.13414p-10F,
      -0x1.8594c2p-8F, -0x1.14d98ep-9F, -0x1.725024p-10F, 0x1.01a386p-8F,
      -0x1.3bfec4p-8F, 0x1.fc6cfp-11F, -0x1.5d7762p-9F, 0x1.82587ep-9F,
      -0x1.81ee56p-2F, -0x1.6db05ap-2F, -0x1.380f4cp-2F, -0x1.d07924p-3F,
      -0x1.147e0ap-3F, -0x1.5962dep-5F, 0x1.4a4c2ap-5F, 0x1.ab6dc8p-4F,
      0x1.2afc5p-3F, 0x1.52a06p-3F, 0x1.5344fcp-3F, 0x1.375d68p-3F,
      0x1.0a58dap-3F, 0x1.acfbd6p-4F, 0x1.474d48p-4F, 0x1.db3776p-5F,
      0x1.493eeep-5F, 0x1.b46298p-6F, 0x1.15175cp-6F, 0x1.519c82p-7F,
      0x1.8b138ep-8F, 0x1.bc6aecp-9F, 0x1.e0e704p-10F, 0x1.f4e05ep-11F,
      0x1.f66216p-12F, 0x1.e574ap-13F, 0x1.c41a8ap-14F, 0x1.95e7d2p-15F,
      0x1.5f78f8p-16F, 0x1.258066p-17F, 0x1.d91e4cp-19F, 0x1.6f7042p-20F,
      0x1.b9cd3p-17F, -0x1.24f66ap-3F, -0x1.16bdbcp-2F, -0x1.80c3bep-2F,
      -0x1.c8b7e4p-2F, -0x1.eb93p-2F, -0x1.eb565p-2F, -0x1.cde012p-2F,
      -0x1.9b6624p-2F, -0x1.5ce7dap-2F, -0x1.1abd2p-2F, -0x1.b6c01ep-3F,
      -0x1.469f4cp-3F, -0x1.d32636p-4F, -0x1.412628p-4F, -0x1.a92df4p-5F,
      -0x1.0f157ep-5F, -0x1.4d003ap-6F, -0x1.892134p-7F, -0x1.c2a7eep-8F,
      -0x1.f19978p-9F, -0x1.040dp-9F, -0x1.0de6fap-10F, -0x1.0b7b6cp-11F,
      -0x1.c4b264p-13F, -0x1.b03226p-14F, -0x1.6d4bfep-15F, -0x1.634772p-15F,
      0x1.0ae17ap-16F, -0x1.245416p-17F, 0x1.a0b78cp-17F, -0x1.09dbdcp-16F,
      0x1.20dd74p+0F, 0x1.1c1ac6p+0F, 0x1.0e4ap+0F, 0x1.f17adep-1F,
      0x1.bada5ap-1F, 0x1.7d5692p-1F, 0x1.3da278p-1F, 0x1.ffd976p-2F,
      0x1.8eed5p-2F, 0x1.2cc104p-2F, 0x1.b6a876p-3F, 0x1.3570d8p-3F,
      0x1.a64df4p-4F, 0x1.16bf4cp-4F, 0x1.63f3dcp-5F, 0x1.b7af02p-6F,
      0x1.06adc8p-6F, 0x1.2f9a7p-7F, 0x1.536ee8p-8F, 0x1.6f1638p-9F,
      0x1.80042cp-10F, 0x1.849844p-11F, 0x1.7c5fb4p-12F, 0x1.6827f2p-13F,
      0x1.49dd96p-14F, 0x1.243f26p-15F, 0x1.f4e88cp-17F, 0x1.9f3e7cp-18F,
      0x1.4cf9f4p-19F, 0x1.0247dp-20F, 0x1.83944ap-22F, 0x1.194f5cp-23F,
      0x0p+0F, 0x1.284012p-3F, 0x1.236bfp-2F, 0x1.a98722p-2F,
      0x1.117894p-1F, 0x1.46a414p-1F, 0x1.73b102p-1F, 0x1.989e3cp-1F,
      0x1.b5e63p-1F, 0x1.cc5c5ap-1F, 0x1.dd0788p-1F, 0x1.e8fef4p-1F,
      0x1.f14e82p-1F, 0x1.f6e3eep-1F, 0x1.fa84fep-1F, 0x1.fccd2ap-1F,
      0x1.fe308p-1F, 0x1.ff0198p-1F, 0x1.ff789ep-1F, 0x1.ffba2cp-1F,
      0x1.ffdd18p-1F, 0x1.ffef16p-1F, 0x1.fff81p-1F, 0x1.fffc64p-1F,
      0x1.fffe68p-1F, 0x1.ffff52p-1F, 0x1.ffffb8p-1F, 0x1.ffffe4p-1F,
      0x1.fffff4p-1F, 0x1.fffffcp-1F, 0x1.fffffep-1F, 0x1p+0F,
  };
  static constexpr double erf_width = 0.12890625;

  /// tanh(k tanh_width + r) = P_k(r), a row of 32 for each power; error 1.96.
  alignas(64) static constexpr float tanh_pieces[] = {
      0x1.076602p-3F, 0x1.bd905cp-5F, -0x1.883152p-5F, -0x1.d4ef8ap-5F,
      -0x1.a0bc26p-6F, -0x1.ce9edcp-9F, 0x1.11ba02p-8F, 0x1.2c89e6p-8F,
      0x1.bf3f06p-9F, 0x1.1e2242p-9F, 0x1.5b479ap-10F, 0x1.7c508cp-11F,
      0x1.921a56p-12F, 0x1.2bff48p-12F, 0x1.44105ep-13F, 0x1.bd40eap-14F,
      0x1.61e7f4p-14F, 0x1.5a46fap-16F, 0x1.54de8cp-17F, 0x1.257c0ap-17F,
      -0x1.34adp-15F, 0x1.e20c26p-19F, 0x1.c9eac8p-16F, 0x1.37a516p-15F,
      -0x1.d714a2p-16F, 0x1.d86dbp-23F, -0x1.47f97ep-15F, -0x1.2b8832p-15F,
      0x1.2f31f4p-19F, 0x1.9a98acp-17F, -0x1.52451p-15F, 0x1.2c54d6p-15F,
      0x1.a06672p-11F, 0x1.3711b8p-3F, 0x1.2964fcp-3F, 0x1.cff97p-5F,
      -0x1.4d7092p-8F, -0x1.914a24p-6F, -0x1.738f02p-6F, -0x1.069c22p-6F,
      -0x1.4d2af2p-7F, -0x1.82bd3ep-8F, -0x1.aabfa8p-9F, -0x1.037b2cp-9F,
      -0x1.3b23bp-10F, -0x1.9f9cd2p-12F, -0x1.edeecap-13F, -0x1.c668a4p-15F,
      0x1.14a8a4p-14F, -0x1.fec296p-15F, -0x1.40a028p-15F, -0x1.3cd0b2p-17F,
      -0x1.51213cp-13F, 0x1.3e9a3ap-21F, 0x1.8dffe8p-14F, 0x1.1ae4b2p-13F,
      -0x1.c1190ap-14F, -0x1.902f16p-22F, -0x1.33bc5p-13F, -0x1.188c0cp-13F,
      0x1.1474acp-17F, 0x1.7e9742p-15F, -0x1.3c1842p-13F, 0x1.18753cp-13F,
      -0x1.55611p-2F, -0x1.d5c3f2p-3F, -0x1.23e54p-5F, 0x1.5e0d3ep-4F,
      0x1.c52798p-4F, 0x1.6e112ap-4F, 0x1.eba1c4p-5F, 0x1.2d893ep-5F,
      0x1.60962cp-6F, 0x1.91ca1ep-7F, 0x1.c36d3ap-8F, 0x1.f77a08p-9F,
      0x1.1798e8p-9F, 0x1.3530e6p-10F, 0x1.561c62p-11F, 0x1.7999eep-12F,
      0x1.9fc852p-13F, 0x1.ce5bfcp-14F, 0x1.ff0ad8p-15F, 0x1.1985e2p-15F,
      0x1.4a319p-16F, 0x1.569c2ep-17F, 0x1.4ba31p-18F, 0x1.1caf12p-19F,
      0x1.50dbep-19F, 0x1.ff9578p-21F, 0x1.af38acp-20F, 0x1.568074p-20F,
      0x1.aa7b4p-24F, -0x1.0a1b06p-22F, 0x1.375ba4p-20F, -0x1.01654p-20F,
      0x1.937ca6p-21F, -0x1.0ec698p-2F, -0x1.86ab7cp-2F, -0x1.67a44p-2F,
      -0x1.08a1a4p-2F, -0x1.577e0ap-3F, -0x1.9f43fap-4F, -0x1.e24a6ep-5F,
      -0x1.11d7f6p-5F, -0x1.333572p-6F, -0x1.56553ap-7F, -0x1.7ba288p-8F,
      -0x1.a40d32p-9F, -0x1.d2933ep-10F, -0x1.01c26p-10F, -0x1.1debfep-11F,
      -0x1.3ea664p-12F, -0x1.5a60b8p-13F, -0x1.7e130ep-14F, -0x1.a8b762p-15F,
      -0x1.8d3d7p-16F, -0x1.04ad3p-16F, -0x1.774fap-17F, -0x1.1b804p-17F,
      0x1.677604p-22F, -0x1.80ca02p-20F, 0x1.b36dcep-19F, 0x1.b36b1p-19F,
      -0x1.f8beacp-22F, -0x1.753d8ep-20F, 0x1.119c4ep-18F, -0x1.f3daf4p-19F,
      0x1p+0F, 0x1.d56664p-1F, 0x1.6ec58ep-1F, 0x1.f952c8p-2F,
      0x1.3ee73p-2F, 0x1.7cb01cp-3F, 0x1.b77d72p-4F, 0x1.f1a2b8p-5F,
      0x1.16a7fcp-5F, 0x1.3627a8p-6F, 0x1.5807fap-7F, 0x1.7ce17ep-8F,
      0x1.a53bap-9F, 0x1.d19784p-10F, 0x1.0139f4p-10F, 0x1.1c2cp-11F,
      0x1.39e952p-12F, 0x1.5abb4ep-13F, 0x1.7efaeep-14F, 0x1.a70422p-15F,
      0x1.d31f6ap-16F, 0x1.02083ap-16F, 0x1.1d20aap-17F, 0x1.3b2674p-18F,
      0x1.5b1884p-19F, 0x1.80027ap-20F, 0x1.a4f23cp-21F, 0x1.cea348p-22F,
      0x1.0312cp-22F, 0x1.21ba62p-23F, 0x1.215384p-24F, 0x1.8b3e4cp-25F,
      0x0p+0F, 0x1.275f7cp-2F, 0x1.10af48p-1F, 0x1.6c643ep-1F,
      0x1.a8dbccp-1F, 0x1.cdf83ap-1F, 0x1.e3c0bp-1F, 0x1.f0348cp-1F,
      0x1.f73776p-1F, 0x1.fb2174p-1F, 0x1.fd4e2p-1F, 0x1.fe829p-1F,
      0x1.ff2d36p-1F, 0x1.ff8b8ep-1F, 0x1.ffbfaep-1F, 0x1.ffdc7ap-1F,
      0x1.ffec62p-1F, 0x1.fff52ap-1F, 0x1.fffa04p-1F, 0x1.fffcb2p-1F,
      0x1.fffe2cp-1F, 0x1.fffefep-1F, 0x1.ffff72p-1F, 0x1.ffffb2p-1F,
      0x1.ffffd4p-1F, 0x1.ffffe8p-1F, 0x1.fffff2p-1F, 0x1.fffff8p-1F,
      0x1.fffffcp-1F, 0x1.fffffep-1F, 0x1.fffffep-1F, 0x1p+0F,
  };
  static constexpr double tanh_width = 0.296875;
};

template <>
struct Coefficients<double> {
  static constexpr int quadrant_bits = 20;
  static constexpr double erf_limit = 6;
  static constexpr double erfc_limit = 27.5;
  static constexpr double erfc_pivot = 4;

  /// log(2), in positive pieces; an exponent times the first is exact.
  static constexpr double ln2[] = {
      0x1.62e42fefa38p-1, 0x1.ef35793c7673p-45,
  };

  /// log10(2), likewise.
  static constexpr double log10_2[] = {
      0x1.34413509f78p-2, 0x1.fef311f12b358p-46,
  };

  /// 2 / 3.
  static constexpr double two_thirds[] = {
      0x1.5555555555555p-1, 0x1.5555555555555p-55,
  };

  /// pi / 2.
  static constexpr double half_pi[] = {
      0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110,
  };

  /// pi / 2; an integer of quadrant_bits times any piece but the last is exact.
  static constexpr double half_pi_short[] = {
      0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104,
  };

  /// exp(r) = 1 + r + r^2 P(r); error 0.17.
  static constexpr double exp[] = {
      0x1.ae872ec9d4397p-26, 0x1.28a2e8339d592p-22, 0x1.71de776d09e44p-19, 0x1.a019a6541ad7cp-16,
      0x1.a01a017c22b76p-13, 0x1.6c16c17f43998p-10, 0x1.1111111117c0dp-7, 0x1.55555555520d9p-5,
      0x1.555555555553ep-3, 0x1.0000000000005p-1,
  };

  /// log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2); error 0.01.
  static constexpr double log[] = {
      0x1.2f03596df4524p-3, 0x1.39a1f266c0a54p-3, 0x1.74663c8f33851p-3, 0x1.c71c521609cd5p-3,
      0x1.24924941df6edp-2, 0x1.999999997ff32p-2, 0x1.5555555555592p-1,
  };

  /// exp(r) = 1 + r P(r), within one piece; error 0.06.
  static constexpr double piece_exp[] = {
      0x1.6c15e5b58928fp-10, 0x1.11126f08b5381p-7, 0x1.55555557b3745p-5, 0x1.5555555405a3p-3,
      0x1.fffffffffffcap-2, 0x1.000000000000ap+0,
  };

  /// log(1 + f) = f + f^2 P(f), within one piece; error 0.14.
  static constexpr double piece_log[] = {
      0x1.c4551b1888884p-4, -0x1.0077f42a9c243p-3, 0x1.249305d72473fp-3, -0x1.55553df614a78p-3,
      0x1.9999997ed4a0ep-3, -0x1.00000000d62b9p-2, 0x1.5555555555db1p-2, -0x1.fffffffffffcp-2,
  };

  /// log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2); error 0.10.
  static constexpr double pow_log[] = {
      0x1.0e424a3844ba7p-3, 0x1.0f7ff37fcc166p-3, 0x1.3b1eeba770a8ep-3, 0x1.745ce9e54294fp-3,
      0x1.c71c722d61d4cp-3, 0x1.2492492457d8p-2, 0x1.9999999999b3p-2,
  };

  /// sin(r) = r + r^3 P(r^2); error 0.04.
  static constexpr double sin[] = {
      0x1.5d777e9de0434p-33, -0x1.ae5e078edd438p-26, 0x1.71de34fefd156p-19, -0x1.a01a019b865cbp-13,
      0x1.111111110f41cp-7, -0x1.5555555555546p-3,
  };

  /// cos(r) = 1 + r^2 P(r^2); error 0.00.
  static constexpr double cos[] = {
      -0x1.8f8494bf473dp-37, 0x1.1ee998f94df41p-29, -0x1.27e4f78cb5461p-22, 0x1.a01a019bfead4p-16,
      -0x1.6c16c16c14a05p-10, 0x1.5555555555548p-5, -0x1p-1,
  };

  /// asin(x) = x + x^3 P(x^2); error 0.13.
  static constexpr double asin[] = {
      0x1.056762da7f77bp-5, -0x1.09c0caee40b05p-6, 0x1.3fe86cc2811b3p-6, 0x1.abe2225fb22dbp-8,
      0x1.8ec0b31d11f44p-7, 0x1.c6fe202361c1ep-7, 0x1.1c6bdc8d810f5p-6, 0x1.6e89f49d15029p-6,
      0x1.f1c72c34c5448p-6, 0x1.6db6db4288b7p-5, 0x1.333333336e67cp-4, 0x1.5555555555391p-3,
  };

  /// atan(x) = x + x^3 P(x^2); error 0.25.
  static constexpr double atan[] = {
      -0x1.53e1ee7233632p-16, 0x1.d3b6983df5c3dp-13, -0x1.3127dcee9567ap-10, 0x1.f969afca5e495p-9,
      -0x1.2cf60ef928b51p-7, 0x1.162b6033eb8a5p-6, -0x1.a725d8970f0dcp-6, 0x1.171590dd0d84cp-5,
      -0x1.4f44f9b090ca4p-5, 0x1.7ee3e5b11f813p-5, -0x1.ad32b531b3d44p-5, 0x1.e1781608c3033p-5,
      -0x1.11089ce9dbb15p-4, 0x1.3b12b2e601d6ep-4, -0x1.745d0230ce626p-4, 0x1.c71c709e17a3bp-4,
      -0x1.2492491fa20ep-3, 0x1.999999998411p-3, -0x1.555555555544cp-2,
  };

  /// log(1 - erf(x)) = x P(x) - x; error 0.76.
  static constexpr double erf[] = {
      -0x1.66af4c56f466cp-47, 0x1.c85f5e1aede66p-42, -0x1.07867bebcf071p-37, 0x1.69b17d81de738p-34,
      -0x1.40b4a0560e28ep-31, 0x1.692eba8bf4251p-29, -0x1.84968ebcc6e59p-28, -0x1.01ea2e4bd67b8p-26,
      0x1.989c4428edacep-23, -0x1.daf8d67e45456p-21, 0x1.4c66585d01973p-19, -0x1.e5e65e48e85ap-19,
      -0x1.705317c8c709ap-19, 0x1.eb57dce5d335p-16, -0x1.0d90e09a15da9p-14, -0x1.b399101a38p-16,
      0x1.35688162a0351p-11, -0x1.bca6cc357363ap-10, 0x1.b6b6dfcc49ea9p-13, 0x1.396685868c77p-6,
      -0x1.a4f4e2a18e942p-4, -0x1.45f306dc9c9c2p-1, -0x1.06eba8214db65p-3,
  };

  /// (1 + 2 x) exp(x^2) erfc(x) = 1 + u P(2 u - 1), u = x / (x + erfc_pivot); error 0.40.
  static constexpr double erfc[] = {
      -0x1.1e9fc9c9ec25dp-26, 0x1.b3aa86f9f76bfp-31, 0x1.b23d2d4aa1f9bp-23, -0x1.8c5518302f82bp-24,
      -0x1.9f9f692d153dap-20, 0x1.241eed50f814cp-19, 0x1.3620314e79664p-17, -0x1.0a03bf225ea1p-15,
      -0x1.1eb791a2fe6dbp-16, 0x1.4dce72abd3505p-12, -0x1.77d69347cc94ep-11, -0x1.a2bef59bc628bp-11,
      0x1.63f260ec40e12p-7, -0x1.625ed08c91496p-5, 0x1.e1a956412f0cdp-4, -0x1.00428c9003584p-2,
      0x1.c0398cb6f79d1p-2, -0x1.47938f4c72ab4p-1, 0x1.8d4ecb405c50dp-1, -0x1.7d8f1c452475p-1,
      0x1.dd2c8b74febf8p-2,
  };

  /// lgamma(2 + t) = t P(t); error 0.12.
  static constexpr double lgamma[] = {
      0x1.3f5c9a3513a7dp-22, -0x1.37e9775c2f741p-21, 0x1.e34661a186eap-21, -0x1.090118587374cp-19,
      0x1.26d659ba497f9p-18, -0x1.3d4c8fb0b02e6p-17, 0x1.57fe2256e7b2dp-16, -0x1.78d8fb2f3b96p-15,
      0x1.a128270a3e755p-14, -0x1.d3fd6a8f5ae1dp-13, 0x1.0b36ae82014d7p-11, -0x1.38ac5bfca795dp-10,
      0x1.7add6eb02413cp-9, -0x1.e404fc21da5b1p-8, 0x1.51322ac7d6f52p-6, -0x1.13e001a55754bp-4,
      0x1.4a34cc4a60fa8p-2, 0x1.b0ee6072093cep-2,
  };

  /// A short s near log2(1 + k / 15).
  alignas(64) static constexpr double log_steps[] = {
      0x0p+0, 0x1.7d60497ed4p-4, 0x1.71cfdc8dap-3, 0x1.0d58e42bd7p-2,
      0x1.5d38c82537p-2, 0x1.a8ff9719efp-2, 0x1.f113baeb1cp-2, 0x1.1ae6a82e6ap-1,
      0x1.3bbc59391b8p-1, 0x1.5b2c3da5d3p-1, 0x1.79538de533p-1, 0x1.964c1212b38p-1,
      0x1.b22ca68be4p-1, 0x1.cd09a90044p-1, 0x1.e6f5521a278p-1, 0x1p+0,
  };

  /// 2^-s, whose rounding is slight by the choice of s.
  alignas(64) static constexpr double log_factors[] = {
      0x1p+0, 0x1.dffffffe8cedp-1, 0x1.c3c3c3c3a2805p-1, 0x1.aaaaaaaa75214p-1,
      0x1.9435e50cf49c5p-1, 0x1.7fffffff83a97p-1, 0x1.6db6db6e3aa55p-1, 0x1.5d1745d1d5244p-1,
      0x1.4de9bd388363fp-1, 0x1.3ffffffe2a74p-1, 0x1.3333333561662p-1, 0x1.2762762724489p-1,
      0x1.1c71c71b889b8p-1, 0x1.12492493299d2p-1, 0x1.08d3dcb3b454ap-1, 0x1p-1,
  };

  /// 2^(k / 16).
  alignas(64) static constexpr double exp_pieces[] = {
      0x1p+0, 0x1.0b5586cf9890fp+0, 0x1.172b83c7d517bp+0, 0x1.2387a6e756238p+0,
      0x1.306fe0a31b715p+0, 0x1.3dea64c123422p+0, 0x1.4bfdad5362a27p+0, 0x1.5ab07dd485429p+0,
      0x1.6a09e667f3bcdp+0, 0x1.7a11473eb0187p+0, 0x1.8ace5422aa0dbp+0, 0x1.9c49182a3f09p+0,
      0x1.ae89f995ad3adp+0, 0x1.c199bdd85529cp+0, 0x1.d5818dcfba487p+0, 0x1.ea4afa2a490dap+0,
  };

  /// erf(k erf_width + r) = P_k(r), a row of 16 for each power; error 0.49.
  alignas(64) static constexpr double erf_pieces[] = {
      0x1.2646a33276ab5p-12, 0x1.2867f24a2eep-12, -0x1.266ad650d2fc8p-13, -0x1.7e5d7b599b877p-14,
      0x1.7d5c529e1a9cbp-14, 0x1.533d6fd9298cfp-17, -0x1.7658dec17e54ep-16, -0x1.62c47b8fd0f2bp-19,
      0x1.525da9f2e9ad6p-18, -0x1.121d3808fd741p-18, 0x1.639c8e5c61e1fp-19, -0x1.6ce410eebf958p-22,
      -0x1.ee20d1ff237cfp-19, -0x1.60ce27dfb13a5p-20, -0x1.242afd43d6493p-18, 0x1.347a80d42a4c8p-19,
      -0x1.1d684500b75abp-10, 0x1.947b260d65ac6p-13, 0x1.1d798e7631af1p-11, -0x1.1a268940dc18ap-12,
      -0x1.4cfe44104d17ep-13, 0x1.a7ddbbb1ef282p-14, 0x1.d94ce1b5721f1p-16, -0x1.0873c35fc9fc3p-16,
      -0x1.2fa24e46c2602p-18, 0x1.848d352cdcd05p-21, 0x1.c925ec9c66aafp-22, 0x1.310f572e95851p-24,
      0x1.b1678fcdad8f6p-28, 0x1.784d0b226bb5cp-32, 0x1.81a66ed6b48cep-36, -0x1.b1c4a3f8c2cd8p-38,
      0x1.acd26ef0e91eep-14, -0x1.020165e4e21bfp-9, 0x1.00b1909ecd8d1p-11, 0x1.ff4582fb50dbcp-11,
      -0x1.426f5c031102fp-12, -0x1.1d4972a9c6ec7p-12, 0x1.f83142558766ap-15, 0x1.96aa154d37eb2p-15,
      -0x1.81763b6583a14p-23, -0x1.d66cf1edefb87p-19, -0x1.777b1f9b633a7p-20, -0x1.7c9e0d554323ep-24,
      0x1.f3700795aa0afp-22, 0x1.6b2227c3e9395p-23, 0x1.2d8c87ed441d1p-21, -0x1.3e69954b65118p-22,
      0x1.5496542fc41f7p-8, -0x1.66d2adcc98d03p-12, -0x1.f31ce7c7d98b9p-9, 0x1.9b5b6dd156b6cp-12,
      0x1.8d0a02352bac6p-10, -0x1.e8c5ee59e02b1p-16, -0x1.588e7008b66e5p-12, -0x1.ac9a32726f3ep-15,
      0x1.bf18acc42a9d5p-16, 0x1.84677b1694af8p-17, 0x1.0f23f5861ae7bp-19, 0x1.ad8366762a27p-23,
      0x1.a9ee9639e5982p-27, 0x1.14a6cccb3e0bbp-31, 0x1.bcf9c95e812b8p-37, 0x1.0df3ec6a6356ap-40,
      0x1.3525ec26fbe6ep-18, 0x1.6fd818d018929p-7, 0x1.58286b8749d4ep-11, -0x1.8a284ae2e6015p-8,
      -0x1.030ec9c47d519p-10, 0x1.a1d0e81b417e5p-10, 0x1.1eeae2d32693ap-11, -0x1.cf4169f3eec7ap-14,
      -0x1.94b0d0ba1ce9p-14, -0x1.91385d25b95f5p-16, -0x1.ab079e4174937p-19, -0x1.1e03b97cd5a5ap-22,
      -0x1.448bf3d9e28cdp-25, -0x1.32b9d3d1ee03ep-27, -0x1.df14e9ad985f3p-26, 0x1.f9a9903c4da38p-27,
      -0x1.b82f107241e41p-6, -0x1.b723add5076a5p-9, 0x1.37187f6c8e8f3p-6, 0x1.961b88fde33fbp-8,
      -0x1.888356dcc9801p-8, -0x1.c7ec929d37e6dp-9, 0x1.9817670d5e74ep-13, 0x1.4246d1d767c55p-11,
      0x1.c1dd0993f45p-13, 0x1.41e22f4dffa9cp-15, 0x1.186bd313bb577p-18, 0x1.3d2844b810c01p-22,
      0x1.e12ccf97bf96bp-27, 0x1.f34e6581b2289p-32, 0x1.687c6915dd289p-37, 0x1.2a0fb8105717dp-43,
      0x1.4c15c81199d08p-25, -0x1.a0649f343548cp-5, -0x1.5368d78438644p-6, 0x1.3e44cae5c8d16p-6,
      0x1.02047a0b5c318p-6, 0x1.5317f60bec941p-11, -0x1.95e2121814916p-9, -0x1.853bd04e1ef0dp-10,
      -0x1.6c3ddc3cee4fbp-12, -0x1.9b832e5cdd8d5p-15, -0x1.2d968a3b928e1p-18, -0x1.28cd2c0dc2274p-22,
      -0x1.7d4f28cdf02e1p-27, -0x1.3616b6b63e81ap-33, 0x1.692ccda01a6e1p-31, -0x1.819ba7b5816dbp-32,
      0x1.ce2f212086d6fp-4, 0x1.3a5c9ddfb9229p-5, -0x1.eb0565c0eb489p-5, -0x1.b976eb8c0dce2p-5,
      -0x1.45477087b1c0ep-8, 0x1.ac0df96260f84p-7, 0x1.085039dafc042p-7, 0x1.38f7d3bdce19p-9,
      0x1.c0825388b9bcep-12, 0x1.a2e6a47cadf02p-15, 0x1.081065bfaaad6p-18, 0x1.ca67a9b2502fdp-23,
      0x1.156642136d013p-27, 0x1.d82958ed7504cp-33, 0x1.1c409d35bcbe1p-38, 0x1.eb111995ba5d8p-45,
      0x1.e1f687cb55bb7p-35, 0x1.5f3a0d0033e9ep-3, 0x1.195fbcd679752p-3, 0x1.f6d990211bc95p-8,
      -0x1.92c7dbb78bd29p-5, -0x1.1e5b9b5915367p-5, -0x1.9953c910f87d9p-7, -0x1.694bce0598458p-9,
      -0x1.a51fb4b705d7bp-12, -0x1.4e7fb0bfc40a1p-15, -0x1.70a0929139785p-19, -0x1.1cfdaed966932p-23,
      -0x1.37eeb1fffb2cap-28, -0x1.ee1c10ff212dcp-34, -0x1.5198918d856fap-37, 0x1.1c169ffd2c37dp-38,
      -0x1.812746b03b934p-2, -0x1.c08eafc46fd3bp-3, 0x1.b8e5c62376306p-5, 0x1.56d7c3a6ccba6p-3,
      0x1.efb890e5b6512p-4, 0x1.93ed04e1c2134p-5, 0x1.a7afa54f47871p-7, 0x1.2c57cebe34448p-9,
      0x1.26bf008666907p-12, 0x1.95f89b5302002p-16, 0x1.8bd13a794f691p-20, 0x1.12c8ef588e375p-24,
      0x1.10ca201c8ac5ap-29, 0x1.8472cee3ea1dp-35, 0x1.8da58d23d1d25p-41, 0x1.250886563befap-47,
      0x1.ec0e4263a4a71p-48, -0x1.88cc6ff9fbf17p-2, -0x1.e7eff01c36439p-2, -0x1.4aeca0a772162p-2,
      -0x1.2274b8683446dp-3, -0x1.5bf8758979599p-5, -0x1.23547f9e3d739p-7, -0x1.593fdff8269a8p-10,
      -0x1.23c436c4456b3p-13, -0x1.61605f83a3bfep-17, -0x1.33b80c85c9f4bp-21, -0x1.823ab9d31c089p-26,
      -0x1.5df60d947f13fp-31, -0x1.ca1b7a193eb84p-37, -0x1.5cc185b043cf7p-43, -0x1.907a28aaae958p-46,
      0x1.20dd750429b6dp+0, 0x1.ecec7870ebcacp-1, 0x1.32281e2fd1a98p-1, 0x1.14da0a961fd08p-2,
      0x1.6c7e64e7281ccp-4, 0x1.5d55cb54cd576p-6, 0x1.e77448fb66b5ap-9, 0x1.ef25d37f49deap-12,
      0x1.6e2367dc28332p-15, 0x1.8a2e2697520c7p-19, 0x1.34ecf8a3be4edp-23, 0x1.607e9eaca7363p-28,
      0x1.24caf2c226463p-33, 0x1.6215c58381379p-39, 0x1.37b835f75c784p-45, 0x1.8f8c3a9c0a254p-52,
      0x0p+0, 0x1.b522646bbda68p-2, 0x1.7b00578c26037p-1, 0x1.d16f7dbe41cap-1,
      0x1.f39bc242e43e6p-1, 0x1.fd85621b0876dp-1, 0x1.ffa14948549a7p-1, 0x1.fff582dc48d3p-1,
      0x1.ffff2436a21dcp-1, 0x1.fffff2bdb904dp-1, 0x1.ffffff6969fb8p-1, 0x1.fffffffb18582p-1,
      0x1.ffffffffe202dp-1, 0x1.ffffffffff79bp-1, 0x1.fffffffffffe4p-1, 0x1p+0,
  };
  static constexpr double erf_width = 0.3984375;
};

// clang-format on

}  // namespace tensorkit::math::detail
