// The optimizers and clipping, against PyTorch's results.

#include <cstddef>
#include <string>
#include <vector>

#include <tensorkit/optim.hpp>

#include "support/testing.hpp"
#include "support/thrown.hpp"
#if defined(__CUDACC__)
#include "support/cuda_tools.cuh"
#endif

namespace optim_test {

using namespace testing;
using List = std::vector<Tensor<float>>;

List start() {
  List list;
  for (const char* key : {"start.0", "start.1"})
    list.push_back(make<float>(recorded("optimizers", key).values, recorded("optimizers", key).shape));
  return list;
}

template <class Optimizer, class Options>
void check_steps(const std::string& name, const Options& options) {
  INFO(name);
  const List parameters = start();
  Optimizer optimizer(parameters, options);
  Values norms;
  for (int step = 0; step < 5; ++step) {
    List gradients;
    for (const Tensor<float>& p : parameters) gradients.emplace_back(p * p * p + 1);
    norms.push_back(tk::clip_grad_norm(gradients, 6).item());
    optimizer.step(gradients);
  }
  check_values(norms, recorded("optimizers", name + ".norms").values, {1e-5, 0});
  for (std::size_t i = 0; i < parameters.size(); ++i)
    check_close(parameters[i], recorded("optimizers", name + "." + std::to_string(i)).values, {1e-5, 1e-6});
}

TEST_CASE("the optimizers take PyTorch's steps", "[optim]") {
  using namespace tk::optim;
  check_steps<SGD<float, Backend>>("sgd", SGDOptions{.lr = 0.1, .weight_decay = 0.05});
  check_steps<SGD<float, Backend>>("momentum", SGDOptions{.lr = 0.1, .momentum = 0.9, .dampening = 0.3});
  check_steps<SGD<float, Backend>>("nesterov",
                                   SGDOptions{.lr = 0.1, .momentum = 0.8, .weight_decay = 0.05, .nesterov = true});
  check_steps<Adam<float, Backend>>("adam",
                                    AdamOptions{.lr = 0.1, .betas = {0.8, 0.95}, .eps = 1e-3, .weight_decay = 0.2});
  check_steps<AdamW<float, Backend>>("adamw", AdamWOptions{.lr = 0.1});
}

#if defined(__CUDACC__)
TEST_CASE("a step in a CUDA graph counts its replays, and clipping does not wait", "[optim]") {
  const List parameters = start(), gradients = start();
  tk::optim::AdamW optimizer(parameters, {.lr = 0.1});
  tk::synchronize(backend);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  Graph graph(stream, [&] {
    for (std::size_t i = 0; i < parameters.size(); ++i)
      gradients[i].assign(parameters[i] * parameters[i] * parameters[i] + 1);
    tk::clip_grad_norm(gradients, 6);
    optimizer.step(gradients);
  });
  for (int step = 0; step < 5; ++step) graph.replay();
  check_close(parameters[0], recorded("optimizers", "adamw.0").values, {1e-5, 1e-6});
}
#endif

TEST_CASE("master weights add up steps that a 16-bit parameter would lose", "[optim]") {
  const std::vector parameters{make<tk::bfloat16>({1, 2})};
  const std::vector gradients{make<tk::bfloat16>({1, -1})};
  // With a constant gradient, each step of Adam is the rate.
  tk::optim::AdamW optimizer(parameters, {.lr = 1.0 / 1024, .weight_decay = 0});
  for (int step = 0; step < 128; ++step) optimizer.step(gradients);
  check_equal(parameters[0], {0.875, 2.125});

  // A parameter that was written meanwhile, as by loading weights, is not set back.
  parameters[0].assign(make<tk::bfloat16>({8, 2.125}));
  optimizer.options.lr = 0.5;
  optimizer.step(gradients);
  check_equal(parameters[0], {7.5, 2.625});
}

TEST_CASE("an optimizer refuses bad options and gradients, and changes nothing", "[optim]") {
  const List parameters = start();
  check_thrown([&] { tk::optim::SGD(parameters, {.lr = -1}); },
               "ValueError: SGD: lr must not be negative, and is -1.000000");
  check_thrown([&] { tk::optim::SGD(parameters, {.nesterov = true}); },
               "ValueError: SGD: nesterov needs a momentum, and no dampening");
  check_thrown([&] { tk::optim::Adam(parameters, {.betas = {0.9, 1}}); },
               "ValueError: Adam: each of betas must be in [0, 1), not 1.000000");
  check_thrown([] { tk::optim::AdamW(List{}); }, "ValueError: AdamW: the list of parameters is empty");
  tk::optim::AdamW optimizer(parameters);
  check_thrown([&] { optimizer.step(List{parameters[0]}); },
               "ValueError: AdamW: there are 1 gradients for 2 parameters");
  check_thrown([&] { optimizer.step(List{parameters[0], make({1})}); },
               "ShapeError: AdamW: gradient 1 has shape [1], and its parameter [5]");
  check_close(parameters[0], recorded("optimizers", "start.0").values);
  check_equal(optimizer.state_dict().at("step"), {0});
}

}  // namespace optim_test
