// Runs and fine-tunes GPT-2, in bfloat16 on a GPU and in float on the CPU. text.py makes and reads the files of tokens.
// Without arguments it trains a tiny model on generated data.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>
#include <type_traits>

#ifdef GPT2_WITH_MPI
#include <tensorkit/mpi.hpp>
#endif

#include "../support.hpp"
#include "decoder.hpp"
#include "trainer.hpp"

namespace {

using std::int64_t;

constexpr const char* usage =
    "gpt2 generate MODEL PROMPT.npy OUT.npy [count=40] [top_k=40] [temperature=1] [seed=1]\n"
    "       gpt2 logits MODEL PROMPT.npy OUT.npy\n"
    "       gpt2 train MODEL TOKENS.npy CHECKPOINT [steps=100] [batch=4] [length=256] [rate=1e-4] [save_every=50] "
    "[mpi=1]\n"
    "       gpt2";

/// The given defaults, with those replaced that the arguments after the files name. Each must be positive.
std::map<std::string, double> settings_of(const examples::Arguments& arguments,
                                          std::map<std::string, double> settings) {
  for (auto argument = arguments.begin() + 4; argument != arguments.end(); ++argument) {
    const std::string name = argument->substr(0, argument->find('='));
    if (!settings.contains(name) || name == *argument) throw examples::UsageError("there is no setting " + *argument);
    char* rest = nullptr;
    const double value = std::strtod(argument->c_str() + name.size() + 1, &rest);
    const bool is_real = name == "rate" || name == "temperature";
    if (*rest != 0 || !(value > 0 && value < 1e9) || (!is_real && value != std::floor(value)))
      throw examples::UsageError(name + " takes a positive " + (is_real ? "number" : "whole number"));
    settings[name] = value;
  }
  return settings;
}

tk::Tensor<int64_t> load_tokens(const std::string& path, int64_t least, int64_t vocabulary) {
  const tk::Tensor tokens = tk::load_npy<int64_t>(path);
  if (tokens.dim() != 1 || tokens.numel() < least)
    throw std::runtime_error(path + ": shape " + to_string(tokens.shape()) + " is no list of at least " +
                             std::to_string(least) + " tokens");
  if (tk::any(tokens < 0 || tokens >= vocabulary).item())
    throw std::runtime_error(path + ": some tokens are not among the model's " + std::to_string(vocabulary));
  return tokens;
}

template <class T, class Backend>
void train(const gpt2::Model<T, Backend>& model, const examples::Arguments& arguments, const Backend& backend) {
  auto given = settings_of(
      arguments, {{"steps", 100}, {"batch", 4}, {"length", 256}, {"rate", 1e-4}, {"save_every", 50}, {"mpi", 0}});
  const auto whole = [&](const char* name) { return static_cast<int64_t>(given[name]); };
  gpt2::Training plan{whole("steps"), whole("batch"), whole("length"), whole("save_every"), arguments[3]};
  const auto tokens = load_tokens(arguments[2], plan.length + 1, model.config.vocabulary).to(backend);
  gpt2::Trainer trainer(model, given["rate"]);
  if (given["mpi"] == 0) return static_cast<void>(trainer.train(tokens, plan));
#ifdef GPT2_WITH_MPI
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  const tk::MpiShards processes(MPI_COMM_WORLD);
  plan.rank = processes.rank();
  plan.ranks = processes.size();
  trainer.average = [&](const auto& tensors) { tk::average_gradients(processes, tensors); };
  trainer.train(tokens, plan);
  MPI_Finalize();
#else
  throw std::runtime_error("mpi=1: this program was built without MPI");
#endif
}

/// Each token of the data follows from the one before it, so the trained model must continue the sequence.
template <class T, class Backend>
void train_tiny_model(const Backend& backend) {
  tk::manual_seed(1);
  const auto model =
      gpt2::Model<T, Backend>::random({.vocabulary = 50, .context = 32, .width = 64, .layers = 2, .heads = 1}, backend);
  const tk::Tensor tokens = tk::iota(1000, backend) * 7 % 50;
  gpt2::Trainer(model, 3e-3).train(tokens, {.steps = 60, .batch = 8, .length = 31, .save_every = 1, .checkpoint = ""});
  const auto continued = gpt2::Decoder(model, 24).generate(tokens.narrow(0, 0, 4), 20, 1, 1).to_vector();
  if (continued != tokens.narrow(0, 4, 20).to_vector()) throw std::runtime_error("failed to learn the sequence");
  std::puts("The model continues the sequence.");
}

template <class Backend>
void run(const Backend& backend, const examples::Arguments& arguments) {
  using T = std::conditional_t<std::is_same_v<Backend, tk::Cpu>, float, tk::bfloat16>;
  if (arguments.empty()) return train_tiny_model<T>(backend);
  const std::string& command = arguments[0];
  if (command != "generate" && command != "logits" && command != "train")
    throw examples::UsageError("there is no command " + command);
  if (arguments.size() < 4) throw examples::UsageError(command + " takes three files");
  const std::string& path = arguments[command == "train" && std::filesystem::exists(arguments[3]) ? 3 : 1];
  const auto model = gpt2::Model<T, Backend>::load(tk::SafetensorsFile(path), path, backend);
  if (command == "train") return train(model, arguments, backend);

  auto given = settings_of(arguments, {{"count", 40}, {"top_k", 40}, {"temperature", 1}, {"seed", 1}});
  const auto prompt = load_tokens(arguments[2], 1, model.config.vocabulary).to(backend);
  const auto count = command == "logits" ? 0 : static_cast<int64_t>(given["count"]);
  const gpt2::Decoder decoder(model, prompt.numel() + count);
  if (command == "logits") return tk::save_npy(arguments[3], tk::cast<float>(decoder.logits(prompt, 0)));
  tk::manual_seed(static_cast<std::uint64_t>(given["seed"]));
  const auto top_k = std::min(static_cast<int64_t>(given["top_k"]), model.config.vocabulary);
  tk::save_npy(arguments[3], tk::cat({prompt, decoder.generate(prompt, count, top_k, given["temperature"])}));
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, usage, [](const auto& backend, const auto& arguments) { run(backend, arguments); });
}
