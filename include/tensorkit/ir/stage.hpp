#pragma once

// Stages: a formula over a domain, perhaps reduced. The type says what to compute, and is what kernels are
// instantiated for. The node says on what, and is not a template.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/recycler.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/write_log.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/slicing.hpp>
#include <tensorkit/ir/structure.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

/// The most that the formula of an expression may hold; a larger one is cut into stages, which the plan fuses again.
inline constexpr int max_formula_slots = 12;
inline constexpr int max_formula_params = 40;

/// In a class, since Clang takes std::declval in a kernel for a call to the host.
template <class Reducer>
struct ReducerState {
  using type = decltype(std::declval<const Reducer&>().identity());
};

template <class Reducer>
using StateOf = typename ReducerState<Reducer>::type;

template <class Reducer, class V>
concept TakesIndex = requires(const Reducer& reducer, StateOf<Reducer> state, V x, math::Rebind<std::int64_t, V> at) {
  reducer.accumulate(state, x, at);
};

/// The reducer's state holds that of the reducer `Implied`, so a pass that has both need only run this one. The implied
/// state begins `implied_offset` bytes in. It is the last field, `value`, or at an offset of 0 the whole.
template <class Reducer>
concept Implies = requires { typename Reducer::Implied; };

// nvcc only warns if a user's function that is called here is for the host alone, and leaves the kernel empty.
#if defined(__NVCC__)
#pragma nv_diagnostic push
#pragma nv_diag_error 20011, 20014
#endif

/// `index` counts the reduced elements in row-major order; a reducer need not take it.
template <class Reducer, class V, class Index>
__attribute__((host, device)) StateOf<Reducer> accumulate(const Reducer& reducer, const StateOf<Reducer>& state,
                                                          const V& x, [[maybe_unused]] const Index& index) {
  if constexpr (TakesIndex<Reducer, V>) {
    return reducer.accumulate(state, x, index);
  } else {
    return reducer.accumulate(state, x);
  }
}

/// `count` is the number of reduced elements; a reducer need not take it.
template <class Reducer>
__attribute__((host, device)) auto finish(const Reducer& reducer, const StateOf<Reducer>& state,
                                          [[maybe_unused]] std::int64_t count) {
  if constexpr (requires { reducer.finish(state, count); }) {
    return reducer.finish(state, count);
  } else {
    return reducer.finish(state);
  }
}

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif

template <class F>
struct MapStage {
  using Self = MapStage;
  using Formula = F;
  using value_type = typename F::value_type;
  static constexpr bool reduces = false;
};

/// The reducer's state follows the formula's parameters.
template <class T, class R, class F>
struct ReduceStage {
  using Self = ReduceStage;
  using Formula = F;
  using Reducer = R;
  using value_type = T;
  static constexpr bool reduces = true;
  static constexpr int reducer_param = F::outline.params;
};

struct Pass;

/// Runs a pass on the back end that `backend` points to.
using PassRunner = void (*)(const void* backend, const Pass& pass);

/// What the planner knows of a stage type. Within one shared library, its address identifies the type.
struct StageInfo {
  Outline outline;
  int params = 0;
  int value_size = 0;   // of the formula's values
  int result_size = 0;  // before any rounding to 16 bits
  int declared_size = 0;
  int state_size = 0;  // 0 for a map
  int cost = 0;        // instructions for each element, roughly
  const void* result_type = nullptr;
  const std::type_info* type = nullptr;  // null without RTTI
  bool reads_one_slot = false;           // the formula computes nothing
  bool needs_order = false;              // the reducer sees indices, so reduced dimensions keep their order
  /// Set if another library computes the stage, in a pass of its own and into row-major memory.
  PassRunner engine = nullptr;
  Structure structure = {};

  bool is_copy() const { return reads_one_slot && state_size == 0; }
};

/// How to move an output that had to go to a temporary.
struct Copier {
  const StageInfo* info;
  PassRunner run;
};

template <class T>
inline constexpr char type_tag = 0;

template <class Stage>
constexpr StageInfo describe_stage() {
  using F = typename Stage::Formula;
  using V = Compute<typename F::value_type>;
  StageInfo info{.outline = F::outline,
                 .params = F::outline.params,
                 .value_size = sizeof(V),
                 .result_size = sizeof(Compute<typename Stage::value_type>),
                 .declared_size = sizeof(typename Stage::value_type),
                 .result_type = &type_tag<typename Stage::value_type>,
                 .reads_one_slot = is_slot<F>};
  info.structure = structure_of<Stage>();
  // A gradient runs its formula forwards and then backwards, and `double` needs longer series.
  info.cost = F::outline.cost * (info.structure.gradient_slots != 0 ? 2 : 1) * (std::is_same_v<V, double> ? 2 : 1);
#if defined(__cpp_rtti)
  info.type = &typeid(Stage);
#endif
  if constexpr (Stage::reduces) {
    info.params += params_of<typename Stage::Reducer>;
    info.state_size = sizeof(StateOf<typename Stage::Reducer>);
    info.needs_order = TakesIndex<typename Stage::Reducer, V>;
  }
  return info;
}

template <class Stage>
inline constexpr StageInfo stage_info = describe_stage<Stage>();

struct StageNode;

/// An access, and a share in what it reads.
struct Binding : Access {
  std::shared_ptr<const void> owner;
  /// The version of the memory that the slot stands for. On a stage, `any_version` applies to all that the stage reads.
  Version version = 0;
  Slicings slicings;

  // Expressions copy many of these. Out of line, that takes far less time to compile.
  [[gnu::noinline]] Binding() {}  // NOLINT(modernize-use-equals-default)
  [[gnu::noinline]] Binding(const Access& access, std::shared_ptr<const void> shared)
      : Access(access), owner(std::move(shared)) {}
  [[gnu::noinline]] Binding(const Binding&) = default;
  [[gnu::noinline]] Binding(Binding&&) noexcept = default;
  [[gnu::noinline]] Binding& operator=(const Binding&) = default;
  [[gnu::noinline]] Binding& operator=(Binding&&) noexcept = default;
  [[gnu::noinline]] ~Binding() = default;

  const Storage* storage() const { return static_cast<const Storage*>(owner.get()); }
  const StageNode* stage() const { return static_cast<const StageNode*>(owner.get()); }

  /// Makes the slot stand for the values that `memory` holds now. `memory` is the one pointer that its tensors share.
  void read_as_now(const std::shared_ptr<const Storage>& memory) {
    version = write_log_of(*memory).observe(memory.use_count() == 1);
    owner = memory;
  }
};

using BindingList = std::vector<Binding, Recycling<Binding>>;
using ParamList = std::vector<Param, Recycling<Param>>;

class Pullback;
struct Update;
struct Request;
struct RequestList;
struct KernelSet;
using KernelSets = std::vector<const KernelSet*>;

template <class List>
[[gnu::noinline]] void add_once(List& sets, const KernelSet* set) {
  for (const KernelSet* known : sets) {
    if (known == set) return;
  }
  sets.push_back(set);
}

/// Some of the elements of a stage's result.
struct Region {
  Shape shape;
  Access view;
};

/// A piecewise stage has no formula. Each of its slots is a whole pointwise stage, which fills one region of the
/// result.
inline constexpr StageInfo piecewise_info{};

/// The members through which a stage may own other stages.
struct StageShares {
  BindingList slots;
  /// What an evaluation that holds this stage writes besides its outputs.
  std::vector<std::shared_ptr<const Update>> updates;
  /// Set if the result depends on a variable that is being differentiated.
  std::shared_ptr<const Pullback> pullback;
  /// For a reduction that depends on another, as softmax's sum does, a stage of the same value that does not. Or null.
  std::shared_ptr<const StageNode> online_form;
};

/// Lets go of what a dying stage owns. A long chain of stages would overflow the stack if each destroyed the next, so
/// deeply nested calls leave their links to the outermost one.
[[gnu::noinline]] inline void release(StageShares& links) noexcept {
  struct Postponed {
    StageShares links;
    Postponed* next;
  };
  constexpr int max_depth = 32;
  thread_local int depth = 0;
  thread_local Postponed* postponed = nullptr;
  if (auto* const later = depth < max_depth ? nullptr : new (std::nothrow) Postponed{std::move(links), postponed}) {
    postponed = later;
    return;
  }
  ++depth;
  links = {};
  while (depth == 1 && postponed) delete std::exchange(postponed, postponed->next);
  --depth;
}

struct StageNode : StageShares {
  const StageInfo* info = nullptr;
  const char* op = "";
  Shape domain;
  DimSet reduced = 0;
  /// The size of a result's element: less than the info's only for a copy of 16-bit floats.
  int result_size = 0;
  /// Keep the result in memory. Otherwise a map is computed within each pass that needs it.
  bool stored = false;
  /// The value is part of a random draw that only a new call can renew.
  bool is_fresh_draw = false;
  ParamList params;
  /// Of a piecewise stage, one for each slot, in the order of their origins. Together they hold each element once.
  std::vector<Region> regions;
  /// Set if the stage is piecewise or leads to one that is. It splits outputs along the pieces.
  RequestList (*splitter)(const Request* requests, int count) = nullptr;
  /// Set if stages behind this one have types that no expression remembers. These are their kernels.
  std::shared_ptr<const KernelSets> kernels;

  StageNode() = default;
  StageNode(const StageNode&) = default;
  StageNode& operator=(const StageNode&) = delete;
  ~StageNode() { release(*this); }

  Shape result_shape() const { return reduced_shape(domain, reduced, true); }

  /// The number of regions that start before `origin`.
  [[gnu::cold]] std::size_t regions_before(std::int64_t origin) const {
    std::size_t first = 0;
    for (std::size_t last = regions.size(); first < last;) {
      const std::size_t middle = (first + last) / 2;
      if (regions[middle].view.origin < origin) {
        first = middle + 1;
      } else {
        last = middle;
      }
    }
    return first;
  }
};

[[gnu::cold]] inline std::shared_ptr<StageNode> copy_of(const StageNode& stage) {
  return std::allocate_shared<StageNode>(Recycling<StageNode>(), stage);
}

/// The whole result of a stage, under `shape`, which may differ from the result's own if it has as many elements.
[[gnu::noinline]] inline Binding bind_result(std::shared_ptr<const StageNode> node, const Shape& shape) {
  Binding binding;
  binding.source = Access::Source::stage;
  binding.size = static_cast<std::uint8_t>(node->result_size);
  binding.set_strides(shape, row_major_strides(shape));
  binding.owner = std::move(node);
  return binding;
}

/// A stage that has just been built, and that nothing else has seen, to finish setting it up.
inline StageNode& new_stage_of(const Binding& slot) {
  return *const_cast<StageNode*>(slot.stage());  // NOLINT(*-const-cast): no node is itself const
}

/// What an expression holds, whatever its formula.
struct FormulaData {
  const Shape& shape;
  const Binding* slots;
  const Param* params;
};

/// `shape` with extent 1 where no slot varies. An empty shape stays so, since its formula must not be evaluated.
[[gnu::noinline]] inline Shape varying_shape(const Shape& shape, const Binding* slots, int count) {
  if (shape.numel() == 0) return shape;
  DimSet broadcast = ~0U;
  for (int s = 0; s < count; ++s) broadcast &= slots[s].broadcast_dims();
  return reduced_shape(shape, broadcast, true);
}

[[gnu::noinline]] inline std::shared_ptr<StageNode> make_stage_node(const char* op, const StageInfo& info,
                                                                    const FormulaData& data) {
  auto node = std::allocate_shared<StageNode>(Recycling<StageNode>());
  node->info = &info;
  node->op = op;
  node->domain = data.shape;
  node->result_size = info.result_size;
  node->slots = BindingList(data.slots, data.slots + info.outline.slots);
  for (const Binding& slot : node->slots) {
    if (slot.source == Access::Source::stage && slot.stage()->splitter) node->splitter = slot.stage()->splitter;
  }
  node->params = ParamList(static_cast<std::size_t>(info.params) + 1);  // never empty, so that data() is an address
  for (int w = 0; w < info.outline.params; ++w) node->params[static_cast<std::size_t>(w)] = data.params[w];
  return node;
}

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
