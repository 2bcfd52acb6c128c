#pragma once

// A reduction over all shards: each rank reduces its own to states, and every rank combines all states in rank order.

#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>

#include <tensorkit/distributed/agreement.hpp>
#include <tensorkit/ir/reducers.hpp>
#include <tensorkit/ir/reindex.hpp>
#include <tensorkit/tensor/reduce.hpp>
#include <tensorkit/tensor/transfer.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

/// From an index among a shard's reduced elements to one among the whole tensor's.
struct GlobalIndex {
  std::int64_t own_span = 1;
  std::int64_t whole_span = 1;
  std::int64_t start = 0;

  GlobalIndex(const Shape& own, const WholeTensor& whole, DimSet reduced) {
    const std::int64_t inner = Over{reduced & ~first_members(whole.dim + 1)}.count(own);
    own_span = max(own[whole.dim] * inner, 1);
    whole_span = whole.shape[whole.dim] * inner;
    start = whole.start * inner;
  }

  __attribute__((host, device)) std::int64_t operator()(std::int64_t index) const {
    return index / own_span * whole_span + start + index % own_span;
  }
};

template <class Reducer>
inline constexpr int state_words = static_cast<int>((sizeof(StateOf<Reducer>) + 7) / 8);

template <class Reducer>
concept FindsIndex = Implies<Reducer> && requires(StateOf<Reducer> state) { state.index; };

/// A reducer whose result is eight bytes of the state of another, since a tensor holds nothing wider.
template <class Reducer>
struct StateWord : Reducer {
  GlobalIndex to_global;
  std::int64_t word;

  __attribute__((host, device)) std::int64_t finish(StateOf<Reducer> state) const {
    if constexpr (FindsIndex<Reducer>) state.index = to_global(state.index);
    std::int64_t words[state_words<Reducer>] = {};
    memcpy(words, &state, sizeof(state));
    return words[word];
  }
};

/// A user's reducer may do anything with indices, so it is given the true ones.
template <class Reducer>
struct IndexedStateWord : StateWord<Reducer> {
  template <class V>
  __attribute__((host, device)) StateOf<Reducer> accumulate(const StateOf<Reducer>& state, V x,
                                                            std::int64_t index) const {
    return Reducer::accumulate(state, x, this->to_global(index));
  }
};

/// Takes the address of a result's first word among states of shape [ranks, words, results].
template <class Reducer>
struct CombineRanks {
  static constexpr bool one_at_a_time = true;

  Reducer reducer;
  std::int64_t ranks;
  std::int64_t results;
  std::int64_t count;

  __attribute__((host, device)) auto operator()(std::int64_t address) const {
    StateOf<Reducer> total = reducer.identity();
    for (std::int64_t r = 0; r < ranks; ++r) {
      std::int64_t words[state_words<Reducer>];
      for (int w = 0; w < state_words<Reducer>; ++w, address += results)
        words[w] = Fetch<std::int64_t>{}(address, true);
      StateOf<Reducer> state = total;
      memcpy(static_cast<void*>(&state), words, sizeof(state));
      total = reducer.combine(total, state);
    }
    return finish(reducer, total, count);
  }
};

/// What all ranks have agreed to reduce.
struct AgreedReduction {
  WholeTensor whole;
  Over dims;

  std::int64_t count() const { return dims.count(whole.shape); }
};

inline std::string describe_call(const char* op, const char* type, int split, Over reduced) {
  Shape dims;
  for (int d = 0; d < max_rank; ++d) {
    if (contains(reduced.dims, d)) dims.push_back(d);
  }
  return std::string(op) + " of " + type + " split along " + std::to_string(split) + " over " + to_string(dims) +
         (reduced.keep ? " with keepdim" : "");
}

/// `options` names whatever else the ranks must agree on.
template <class S, class E>
AgreedReduction agree_on(const char* op, const S& shards, const E& e, const Dims& dims, KeepDim keep,
                         const std::string& options = "") {
  RankReport report{};
  report.shape = lazy(op, e).shape();
  Collectives::require_reachable(op, shards, e.backend());
  const int split = existing_dim(op, shards.dim(), e.dim());
  const Over reduced = over(op, e, dims, keep);
  if (!contains(reduced.dims, split)) {
    fail<ValueError>(op, "the tensor is split along dimension ", split, ", which is not among those to reduce");
  }
  report.set_call((describe_call(op, type_name<typename E::value_type>(), split, reduced) + options).c_str());
  return {whole_of(op, meet(op, shards, report), shards.rank(), split), reduced};
}

/// A tensor of T, the same on every rank. Each word of the state takes a pass of its own: equal plans give equal
/// states, whereas stages that share a plan might be put into different passes.
template <class T, class S, class Reducer, class E>
auto reduce_shards(const char* op, const S& shards, const Reducer& reducer, const E& e, const AgreedReduction& agreed) {
  using B = typename E::backend_type;
  using V = Compute<typename E::value_type>;
  using Worded =
      std::conditional_t<TakesIndex<Reducer, V> && !FindsIndex<Reducer>, IndexedStateWord<Reducer>, StateWord<Reducer>>;
  const B backend = place_of_results(e.backend());
  const Shape shape = reduced_shape(e.shape(), agreed.dims.dims, agreed.dims.keep);
  const std::int64_t results = shape.numel();
  const auto states = empty<std::int64_t>({shards.size(), state_words<Reducer>, results}, backend);
  auto result = empty<T>(shape, backend);
  for (int w = 0; w < state_words<Reducer>; ++w) {
    const Worded worded{StateWord<Reducer>{reducer, GlobalIndex(e.shape(), agreed.whole, agreed.dims.dims), w}};
    const auto word = eval(reduce_stage<std::int64_t>(op, worded, e, agreed.dims));
    states[shards.rank()][w].assign(word.view({results}));
  }
  synchronize(backend);  // so that a bad index in a kernel is everyone's error
  if (results == 0) return result;
  const auto sent = Collectives::within_reach(shards, states);
  meet(op, shards);
  communicate([&] { Collectives::gather_rows(shards, sent); });
  if (Internals::data(sent) != Internals::data(states)) copy(states, sent);
  const auto addresses = positions(shape, row_major_strides(shape), access_of(op, states).origin, backend);
  result.assign(apply<T>(op, CombineRanks<Reducer>{reducer, shards.size(), results, agreed.count()}, addresses));
  return result;
}

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
