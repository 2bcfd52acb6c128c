// A distillation loss and its gradient for PyTorch. distillation.py calls these two functions with DLPack tensors, so
// this file needs neither PyTorch's headers nor Python's, and one build serves every version of both.

#include <exception>
#include <string>

#include <tensorkit/dlpack.hpp>
#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

namespace {

/// The mean over rows of the divergence of the student's softened distribution from the teacher's, times the square of
/// the temperature.
auto distillation_loss(const tk::Expression auto& student, const tk::Expression auto& teacher, double temperature) {
  if (student.dim() != 2 || student.shape() != teacher.shape()) {
    throw tk::ShapeError("distillation_loss: the logits must both be [rows, classes], not " +
                         tk::to_string(student.shape()) + " and " + tk::to_string(teacher.shape()));
  }
  const auto log_p = tk::log_softmax(teacher * (1 / temperature), 1);
  const auto log_q = tk::log_softmax(student * (1 / temperature), 1);
  // Scaled inside the sums, so that the gradient needs none of them.
  return tk::mean(tk::sum(temperature * temperature * tk::exp(log_p) * (log_p - log_q), 1));
}

template <class Backend, class Work>
void with_type(const DLTensor& like, const Work& work) {
  // Borrowed, so nothing waits: PyTorch reuses memory only in the order of the stream that the work is queued on.
  if (tk::dlpack_info(like).holds<double>()) {
    work([](const DLTensor& tensor) { return tk::from_dlpack<double, Backend>(tensor); });
  } else {
    work([](const DLTensor& tensor) { return tk::from_dlpack<float, Backend>(tensor); });
  }
}

/// Calls `work(view)`, where `view` turns a DLTensor into a tensor of the type and back end of `like`. Returns null, or
/// the message of an error, which must not unwind into Python.
template <class Work>
const char* run(const DLTensor& like, [[maybe_unused]] void* stream, const Work& work) {
  thread_local std::string message;
  try {
#ifdef __CUDACC__
    if (like.device.device_type == kDLCUDA) {
      const tk::StreamGuard guard{static_cast<cudaStream_t>(stream)};
      with_type<tk::Cuda>(like, work);
      return nullptr;
    }
#endif
    with_type<tk::Cpu>(like, work);
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

}  // namespace

using Capsule = const DLManagedTensorVersioned*;

extern "C" const char* distillation_forward(void* stream, double temperature, Capsule student, Capsule teacher,
                                            Capsule loss) {
  return run(student->dl_tensor, stream, [&](const auto& view) {
    view(loss->dl_tensor).assign(distillation_loss(view(student->dl_tensor), view(teacher->dl_tensor), temperature));
  });
}

extern "C" const char* distillation_backward(void* stream, double temperature, Capsule student, Capsule teacher,
                                             Capsule grad_loss, Capsule grad_student) {
  return run(student->dl_tensor, stream, [&](const auto& view) {
    const auto target = view(teacher->dl_tensor);
    const auto loss = [&](const auto& logits) { return distillation_loss(logits, target, temperature); };
    view(grad_student->dl_tensor).assign(tk::vjp(loss, view(grad_loss->dl_tensor), view(student->dl_tensor)));
  });
}
