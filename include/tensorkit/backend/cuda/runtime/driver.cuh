#pragma once

// The few functions of the CUDA driver API that have no equivalent in the runtime API. They are looked up at run time,
// so that a program needs no libcuda to link or to start. Unlike the runtime's functions, they never create a context
// as a side effect.

#include <cuda.h>
#include <cuda_runtime.h>

#include <tensorkit/core/error.hpp>

namespace tensorkit::detail::cuda {

/// Converts to a pointer to the named function, as CUDA 12.0 declares it.
struct DriverSymbol {
  const char* name;

  template <class Function>
  operator Function*() const {
    void* address = nullptr;
#if CUDART_VERSION >= 12050
    const cudaError_t status = cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableLegacyStream);
#else
    const cudaError_t status = cudaGetDriverEntryPoint(name, &address, cudaEnableLegacyStream);
#endif
    if (status != cudaSuccess || !address) fail<DeviceError>("cuda", "the driver has no ", name);
    return reinterpret_cast<Function*>(address);
  }
};

struct Driver {
  CUresult (*retain_primary_context)(CUcontext*, CUdevice) = DriverSymbol{"cuDevicePrimaryCtxRetain"};
  CUresult (*push_context)(CUcontext) = DriverSymbol{"cuCtxPushCurrent"};
  CUresult (*pop_context)(CUcontext*) = DriverSymbol{"cuCtxPopCurrent"};
  CUresult (*get_context)(CUcontext*) = DriverSymbol{"cuCtxGetCurrent"};
  CUresult (*get_context_device)(CUdevice*) = DriverSymbol{"cuCtxGetDevice"};
  CUresult (*get_stream_context)(CUstream, CUcontext*) = DriverSymbol{"cuStreamGetCtx"};
  CUresult (*get_capture_status)(CUstream, CUstreamCaptureStatus*) = DriverSymbol{"cuStreamIsCapturing"};
  CUresult (*get_error_string)(CUresult, const char**) = DriverSymbol{"cuGetErrorString"};
};

[[gnu::noinline]] inline const Driver& driver() {
  static const Driver functions;
  return functions;
}

[[gnu::noinline]] inline void check(CUresult status, const char* action) {
  if (status == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  driver().get_error_string(status, &reason);
  fail<DeviceError>("cuda", action, " failed: ", reason ? reason : "unknown error");
}

/// Returns the device of this thread's context, or -1 if the thread has none.
inline int bound_device() {
  CUdevice device = 0;
  return driver().get_context_device(&device) == CUDA_SUCCESS ? device : -1;
}

/// Returns the device of a stream. The thread must have a context, because a default stream belongs to the current one.
inline int device_of(cudaStream_t stream) {
  CUcontext current = nullptr;
  CUcontext context = nullptr;
  check(driver().get_context(&current), "asking for the current context");
  check(driver().get_stream_context(stream, &context), "identifying the stream");
  if (context == current) return bound_device();
  check(driver().push_context(context), "identifying the stream");
  const int device = bound_device();
  driver().pop_context(&context);
  return device;
}

}  // namespace tensorkit::detail::cuda
