// What round_trip.py calls, through ctypes. Each function returns null, or the message of an error.

#include <cstdint>
#include <exception>
#include <string>
#include <vector>

#include <tensorkit/dlpack.hpp>
#include <tensorkit/safetensors.hpp>
#ifdef TESTS_HAVE_LIBZIP
#include <tensorkit/npz.hpp>
#endif

namespace tk = tensorkit;

namespace {

template <class Work>
const char* reporting(const Work& work) {
  static std::string message;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

template <class... Ts, class Work>
void with_one_of(const tk::ArrayInfo& info, const Work& work) {
  if (!((info.holds<Ts>() && (work(Ts{}), true)) || ...)) throw tk::ValueError("no element type is " + info.type);
}

template <class Work>
void with_type(const tk::ArrayInfo& info, const Work& work) {
  with_one_of<bool, std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t, std::uint32_t, std::int64_t,
              std::uint64_t, tk::float8_e4m3fn, tk::float8_e5m2, tk::half, tk::bfloat16, float, double>(info, work);
}

}  // namespace

extern "C" {

const char* copy_npy(const char* from, const char* to, const char* to_as_double) {
  return reporting([&] {
    with_type(tk::npy_info(from), [&]<class T>(T) {
      if constexpr (!tk::detail::OneOf<T, tk::bfloat16, tk::float8_e4m3fn, tk::float8_e5m2>)
        tk::save_npy(to, tk::load_npy<T>(from));
    });
    tk::save_npy(to_as_double, tk::load_npy<double>(from));
  });
}

const char* copy_safetensors(const char* from, const char* to, const char* to_as_double) {
  return reporting([&] {
    const tk::SafetensorsFile file(from);
    std::vector<tk::NamedTensor> same, doubles;
    for (const std::string& name : file.names()) {
      with_type(file.info(name), [&]<class T>(T) { same.emplace_back(name, file.view<T>(name)); });
      doubles.emplace_back(name, file.load<double>(name));
    }
    tk::save_safetensors(to, same, file.metadata());
    tk::save_safetensors(to_as_double, doubles);
  });
}

#ifdef TESTS_HAVE_LIBZIP
const char* copy_npz(const char* from, const char* to, bool compressed) {
  return reporting([&] {
    const tk::NpzFile file(from);
    std::vector<tk::NamedTensor> same;
    for (const std::string& name : file.names())
      with_type(file.info(name), [&]<class T>(T) { same.emplace_back(name, file.load<T>(name)); });
    tk::save_npz(to, same, {.compressed = compressed});
  });
}
#endif

/// Takes `given`, and hands back a view of it with the first and last dimensions swapped.
const char* transpose_dlpack(DLManagedTensorVersioned* given, DLManagedTensorVersioned** result) {
  return reporting([&] {
    with_type(tk::dlpack_info(given->dl_tensor),
              [&]<class T>(T) { *result = tk::to_dlpack(tk::from_dlpack<T>(given).transpose(0, -1)); });
  });
}
}
