#pragma once

// Evaluates one formula for each entry of some lists of tensors, with the result of one tied assign of them all.
//
// Building and planning an expression takes longer than a GPU needs for a small tensor. So entries are sorted into
// classes of equal layout, and only the first of each class is built and planned. The others are instances of its
// passes, with other addresses. The first passes of all entries then run together, then the second ones, and so on.
//
// That needs entries which are independent of each other. Any other list takes one plan for all its entries.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/partial_writes.hpp>
#include <tensorkit/plan/instances.hpp>
#include <tensorkit/plan/plan.hpp>
#include <tensorkit/plan/survey.hpp>
#include <tensorkit/tensor/run.hpp>
#include <tensorkit/tensor/tensor.hpp>

namespace tensorkit::detail {

/// Marks the slots through which a formula reads its own entry, as opposed to a tensor that it has captured.
inline constexpr Version entry_version = any_version - 1;

/// What one list holds for one entry: a tensor, or with a null `storage` a scalar.
struct ListItem {
  const Storage* storage;
  /// The address of the tensor's first element, or the bits of the scalar.
  std::int64_t address;
  int size;
  const Shape* shape;
  const Shape* strides;
};

/// The requests of one entry, and a share in the expressions that they point into.
using EntryBuilder = RequestList (*)(const void* context, std::size_t entry);

template <class B, class... Stages>
void run_instances(const B& backend, std::span<const Instances> passes) {
  if constexpr (requires { backend_traits<B>::run_instances(backend, passes, TypeSet<Stages...>{}); }) {
    backend_traits<B>::run_instances(backend, passes, TypeSet<Stages...>{});
  } else {
    for (const Instances& instances : passes) {
      instances.for_each([&](const Pass& pass) { run_pass<B, Stages...>(&backend, pass); });
    }
  }
}

template <class B>
class ListEvaluation {
 public:
  using InstanceRunner = void (*)(const B& backend, std::span<const Instances> passes);

  /// Each entry has `width` items in turn, of which the first `outputs` are written.
  ListEvaluation(const char* op, const B& backend, std::span<const ListItem> items, std::size_t width,
                 std::size_t outputs)
      : op_(op), backend_(backend), items_(items), width_(width), outputs_(outputs), built_(items.size() / width) {}

  [[gnu::noinline]] void run(EntryBuilder build, const void* context, PassRunner run_one, InstanceRunner run_all) {
    bool is_regular = true;
    for (std::size_t e = 0; e < built_.size() && is_regular; ++e) {
      if (join_class(e)) continue;
      built_[e] = build(context, e);
      is_regular = add_class(e);
    }
    if (!is_regular || !are_independent()) return run_tied(build, context, run_one);

    for (std::size_t i = 0; i < items_.size(); ++i) {
      if (items_[i].storage && first_alias(i) == i) items_[i].storage->note_use();
    }
    for_each_output([](const ListItem& item) { write_log_of(*item.storage).record(view_of(item), *item.shape); });
    for (std::size_t first = 0; first < built_.size();) first = run_from(first, run_all);
    for_each_output([](const ListItem& item) { item.storage->note_result(); });
  }

 private:
  /// Entries run together until their temporaries come to this size.
  static constexpr std::int64_t max_temporary_bytes = std::int64_t{64} << 20;
  /// What an operand lies in, if not in an item of its entry.
  static constexpr int in_captured = -1;
  static constexpr int in_temporaries = -2;

  struct Class {
    std::size_t first_entry;
    std::int64_t temporary_bytes;
    std::vector<Pass> passes;
    /// For each pass, what each of its operands lies in.
    std::vector<std::vector<int>> homes;
  };

  /// The bytes that an entry uses, or with `none` that any entry may read.
  struct Use {
    ByteRange bytes;
    int entry;
    bool is_write;
  };

  static Access view_of(const ListItem& item) {
    Access view;
    describe_memory(view, reinterpret_cast<const void*>(item.address), static_cast<std::uint8_t>(item.size),
                    *item.shape, *item.strides);
    return view;
  }

  static ByteRange bytes_of(const ListItem& item) {
    if (!item.storage || item.shape->numel() == 0) return {};
    ByteRange bytes{item.address, item.address + item.size};
    for (int d = 0; d < item.shape->size(); ++d) {
      ((*item.strides)[d] < 0 ? bytes.first : bytes.end) += (*item.strides)[d] * ((*item.shape)[d] - 1) * item.size;
    }
    return bytes;
  }

  static bool have_one_layout(const ListItem& a, const ListItem& b) {
    return a.size == b.size && *a.shape == *b.shape && *a.strides == *b.strides;
  }

  const ListItem* items_of(std::size_t entry) const { return &items_[entry * width_]; }

  template <class Visit>
  void for_each_output(const Visit& visit) const {
    for (std::size_t e = 0; e < built_.size(); ++e) {
      for (std::size_t k = 0; k < outputs_; ++k) visit(items_of(e)[k]);
    }
  }

  /// The index of the first item of the same entry that is the same tensor as item `i`.
  std::size_t first_alias(std::size_t i) const {
    const ListItem& item = items_[i];
    std::size_t first = i / width_ * width_;
    while (first < i && !(items_[first].storage == item.storage && items_[first].address == item.address &&
                          item.storage && have_one_layout(items_[first], item))) {
      ++first;
    }
    return first;
  }

  /// Whether the plan for item `i` of one entry serves item `j` of another.
  bool are_alike(std::size_t i, std::size_t j) const {
    const ListItem& a = items_[i];
    const ListItem& b = items_[j];
    if (!a.storage) return a.address == b.address;
    const bool is_aligned_alike = (a.address - b.address) % Signature::alignment == 0 || a.shape->numel() == 1;
    return is_aligned_alike && have_one_layout(a, b) && i - first_alias(i) == j - first_alias(j);
  }

  /// Gives an entry its class. Returns false if it is the first of a new one.
  bool join_class(std::size_t entry) {
    const ListItem* const items = items_of(entry);
    Hash hash = 0;
    for (std::size_t k = 0; k < width_; ++k) {
      hash = mixed(hash, static_cast<Hash>(items[k].storage ? items[k].shape->numel() : items[k].address));
    }
    const int known = by_layout_.find(hash, [&](int c) {
      const std::size_t first = classes_[static_cast<std::size_t>(c)].first_entry;
      bool is_alike = true;
      for (std::size_t k = 0; k < width_ && is_alike; ++k) is_alike = are_alike(first * width_ + k, entry * width_ + k);
      return is_alike;
    });
    class_of_.push_back(known != IndexTable::absent ? known : static_cast<int>(classes_.size()));
    if (known == IndexTable::absent) by_layout_.insert(hash, class_of_.back());
    return known != IndexTable::absent;
  }

  /// A pass that uses a full reduction's result must hold the whole tensor in one block, and so could not share a
  /// launch.
  static bool can_fuse(const void* backend, const Pass& pass) {
    const bool is_untiled = !pass.extents.empty() && pass.untiled == first_members(pass.extents.size());
    return !is_untiled && can_fuse_on<B>(backend, pass);
  }

  /// Plans the first entry of a class. Returns false if its plan cannot serve the others.
  bool add_class(std::size_t entry) {
    const RequestList& requests = built_[entry];
    Survey::Reads reads;
    Survey survey;
    survey.reads = &reads;
    for (const Request& request : std::span(requests.first, static_cast<std::size_t>(requests.count))) {
      survey.add(op_, *request.shape, request.slots, request.info->outline.slots);
    }
    if (survey.has_fresh_draw || !survey.updates.empty()) return false;
    for (const auto& [slot, domain] : reads) {
      if (slot->version == entry_version || domain->numel() == 0) continue;
      uses_.push_back({bytes_spanned(*slot, *domain), none, false});
    }

    Plan plan(op_, requests.first, requests.count, {&backend_, &can_fuse, fusion_predicate(backend_).key});
    plan.note_uses();
    bool is_regular = !plan.guards_any() && plan.writebacks().empty();
    Class& added = classes_.emplace_back(Class{entry, round_up(std::int64_t(plan.temporary_bytes()), 256), {}, {}});
    plan.for_each_pass([&](const Pass& pass) {
      std::vector<int>& homes = added.homes.emplace_back();
      for (const PassOperand& operand : pass.operands) {
        // A formula that indexes has an origin outside its tensor, so there is no telling which tensor that is.
        is_regular &= operand.place == PassOperand::Place::memory || !operand.is_address || operand.temporary != none;
        homes.push_back(home_of(operand, entry));
      }
    });
    plan.bind(nullptr);
    plan.for_each_pass([&](const Pass& pass) { added.passes.emplace_back(pass).forget_runs(); });
    parts_.push_back(plan.owner_of_parts());
    return is_regular;
  }

  int home_of(const PassOperand& operand, std::size_t entry) const {
    if (operand.temporary != none) return in_temporaries;
    const std::int64_t address = operand.origin * operand.size;
    for (std::size_t k = 0; k < width_ && operand.is_address; ++k) {
      const ByteRange bytes = bytes_of(items_of(entry)[k]);
      if (bytes.first <= address && address < bytes.end) return static_cast<int>(k);
    }
    return in_captured;
  }

  /// Whether only tensors that are read overlap, and then only those of different entries.
  bool are_independent() {
    for (std::size_t i = 0; i < items_.size(); ++i) {
      const ByteRange bytes = bytes_of(items_[i]);
      if (bytes.size() == 0 || first_alias(i) != i) continue;
      uses_.push_back({bytes, static_cast<int>(i / width_), i % width_ < outputs_});
    }
    std::qsort(uses_.begin(), static_cast<std::size_t>(uses_.size()), sizeof(Use), [](const void* a, const void* b) {
      const std::int64_t x = static_cast<const Use*>(a)->bytes.first;
      const std::int64_t y = static_cast<const Use*>(b)->bytes.first;
      return x < y ? -1 : x > y ? 1 : 0;
    });
    // Ranges that overlap form a cluster. These are the latest cluster of each entry, and the end of the current one.
    InlineVector<int, 64> cluster_of(static_cast<int>(built_.size()), none);
    int cluster = 0;
    std::int64_t cluster_end = INT64_MIN;
    for (int u = 0; u < uses_.size(); ++u) {
      const Use& use = uses_[u];
      if (use.bytes.first >= cluster_end) cluster = u;
      cluster_end = max(cluster_end, use.bytes.end);
      const Use& first = uses_[cluster];
      if (u != cluster && (use.is_write || first.is_write || (use.entry == none) != (first.entry == none)))
        return false;
      if (use.entry != none && std::exchange(cluster_of[use.entry], cluster) == cluster) return false;
    }
    return true;
  }

  /// Runs entries from `first` on, as many as may have their temporaries at once. Returns the first of the rest.
  std::size_t run_from(std::size_t first, InstanceRunner run_all) {
    struct Link {
      std::size_t entry;
      std::int64_t temporaries_at;
      int next;
    };
    // The classes that occur, and for each a linked list of its entries.
    InlineVector<Link, 64> members;
    InlineVector<int, 16> present;
    latest_member_.resize(classes_.size(), none);
    std::int64_t bytes = 0;
    std::size_t last = first;
    for (; last < built_.size(); ++last) {
      const int c = class_of_[static_cast<int>(last)];
      const std::int64_t own = classes_[static_cast<std::size_t>(c)].temporary_bytes;
      if (bytes > 0 && bytes + own > max_temporary_bytes) break;
      int& latest = latest_member_[static_cast<std::size_t>(c)];
      if (latest == none) present.push_back(c);
      latest = members.push_back({last, std::exchange(bytes, bytes + own), latest});
    }
    const typename WorkspaceOf<B>::type workspace(backend_, static_cast<std::size_t>(bytes));
    const auto temporaries = reinterpret_cast<std::int64_t>(workspace.data());

    for (std::size_t wave = 0; !present.empty(); ++wave) {
      InlineVector<Instances, 16> passes;
      InlineVector<std::int64_t, 256> origins;
      int kept = 0;
      for (const int c : present) {
        const Class& shared = classes_[static_cast<std::size_t>(c)];
        int& latest = latest_member_[static_cast<std::size_t>(c)];
        if (wave == shared.passes.size()) {
          latest = none;
          continue;
        }
        present[kept++] = c;
        const Pass& pass = shared.passes[wave];
        passes.push_back({&pass, 0, nullptr});
        for (int m = latest; m != none; m = members[m].next, ++passes.back().count) {
          const int* home = shared.homes[wave].data();
          for (const PassOperand& operand : pass.operands) {
            const int k = *home++;
            const std::int64_t shift =
                k == in_captured      ? 0
                : k == in_temporaries ? temporaries + members[m].temporaries_at
                                      : items_of(members[m].entry)[k].address - items_of(shared.first_entry)[k].address;
            origins.push_back(operand.origin + (shift >> __builtin_ctz(operand.size)));
          }
        }
      }
      present.truncate(kept);
      run_wave(passes, origins.begin(), run_all);
    }
    return last;
  }

  /// `origins` has those of all the instances of `passes`, in order.
  void run_wave(InlineVector<Instances, 16>& passes, const std::int64_t* origins, InstanceRunner run_all) const {
    int kept = 0;
    for (Instances instances : passes) {
      instances.origins = origins;
      origins = instances.origins_of(instances.count);
      if (const PassRunner engine = instances.pass->steps[0].info->engine) {
        instances.for_each([&](const Pass& pass) { engine(&backend_, pass); });
      } else {
        passes[kept++] = instances;
      }
    }
    if (kept > 0) run_all(backend_, {passes.begin(), static_cast<std::size_t>(kept)});
  }

  void run_tied(EntryBuilder build, const void* context, PassRunner run_one) {
    InlineVector<Request, 8> requests;
    for (std::size_t e = 0; e < built_.size(); ++e) {
      if (!built_[e].first) built_[e] = build(context, e);
      for (int r = 0; r < built_[e].count; ++r) requests.push_back(built_[e].first[r]);
    }
    for_each_output([](const ListItem& item) { item.storage->note_use(); });
    run_requests(op_, backend_, requests.begin(), requests.size(), run_one);
    for_each_output([](const ListItem& item) { item.storage->note_result(); });
  }

  const char* op_;
  const B& backend_;
  std::span<const ListItem> items_;
  std::size_t width_;
  std::size_t outputs_;
  /// One for each entry, which is empty until that is built.
  std::vector<RequestList> built_;
  std::vector<Class> classes_;
  /// Keeps the stages that splitting has made, which the passes point into.
  std::vector<std::shared_ptr<const void>> parts_;
  IndexTable by_layout_;
  InlineVector<int, 64> class_of_;
  std::vector<int> latest_member_;
  InlineVector<Use, 64> uses_;
};

}  // namespace tensorkit::detail
