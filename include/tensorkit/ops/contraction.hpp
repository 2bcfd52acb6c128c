#pragma once

// einsum and tensordot. Operands are contracted two at a time, the cheapest pair first. A pair goes to BLAS if it is a
// batch of products of true matrices. Otherwise each element is used only once, or a few times, and a fused sum reads
// it where it lies. The choices are made at run time, so every operand is a Var.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/autodiff/var.hpp>
#include <tensorkit/ops/einsum_equation.hpp>
#include <tensorkit/ops/linear.hpp>
#include <tensorkit/ops/matmul.hpp>

namespace tensorkit {
namespace detail {

/// Without `IsTracked` no gradient is compiled.
template <class T, class B, bool IsTracked>
class Contraction {
 public:
  using Value = std::conditional_t<IsTracked, Var<T, B>, FixedVar<T, B>>;

  explicit Contraction(const char* op) : op_(op) {}

  /// Takes the diagonals of repeated labels, and drops the dimensions of extent 1, which broadcast.
  template <class E>
  void add(const E& e, const Labels& labels) {
    Term term{as_value(e), labels};
    if (!terms_.empty()) require_same_backend(op_, terms_[0].value.backend(), term.value.backend());
    for (const char label : labels) {
      while (term.labels.find(label) != term.labels.rfind(label)) term = diagonal_of(term, label);
    }
    Labels kept;
    for (const char label : term.labels) {
      const std::int64_t own = term.value.size(term.labels.find(label));
      std::int64_t& extent = extents_.try_emplace(label, own).first->second;
      if (own != 1 && extent != 1 && own != extent) refuse_extents(label, extent, own);
      if (own != 1) extent = own;
      if (own != 1) kept += label;
    }
    terms_.push_back({term.value.squeeze(), kept});
  }

  Value result(const Labels& output) {
    for (Term& term : terms_) term = summed(term, labels_beside(output, &term, &term));
    while (terms_.size() > 1) {
      auto [first, second] = cheapest_pair();
      *first = contracted(*first, *second, labels_beside(output, &*first, &*second));
      terms_.erase(second);
    }
    return arranged(terms_[0], output);
  }

 private:
  /// For each call of BLAS, which is once for each matrix of a batch, a fused sum could take this many products.
  static constexpr std::int64_t max_fused_products = 512;

  struct Term {
    Value value;
    Labels labels;
  };

  template <class E>
  static Value as_value(const E& e) {
    if constexpr (IsTracked) {
      return e;
    } else {
      return fixed_var<T>(e);
    }
  }

  [[noreturn]] void refuse_extents(char label, std::int64_t a, std::int64_t b) const {
    fail<ShapeError>(op_, label < 'A' ? "a dimension of the ellipsis" : std::string("'") + label + "'",
                     " has both the extents ", a, " and ", b);
  }

  Term diagonal_of(Term term, char label) const {
    const std::size_t first = term.labels.find(label);
    const std::size_t last = term.labels.rfind(label);
    if (term.value.size(first) != term.value.size(last))
      refuse_extents(label, term.value.size(first), term.value.size(last));
    return {term.value.diagonal(0, first, last), term.labels.erase(last, 1).erase(first, 1) + label};
  }

  /// The labels that are still needed once two terms are gone.
  Labels labels_beside(Labels output, const Term* a, const Term* b) const {
    for (const Term& term : terms_) output += &term == a || &term == b ? "" : term.labels;
    return output;
  }

  double size_of(const Labels& labels) const {
    double size = 1;
    for (const char label : labels) size *= static_cast<double>(extents_.at(label));
    return size;
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(extents_.at(label));
    return shape;
  }

  /// Terms that share a label come first, since an outer product only makes the later steps larger.
  auto cheapest_pair() {
    const auto cost = [&](const Term& a, const Term& b) {
      const Labels others = labels_among(b.labels, a.labels, false);
      return std::pair(others == b.labels, size_of(a.labels + others));
    };
    std::pair best(terms_.begin(), terms_.begin() + 1);
    for (auto a = terms_.begin(); a != terms_.end(); ++a) {
      for (auto b = a + 1; b != terms_.end(); ++b) {
        if (cost(*a, *b) < cost(*best.first, *best.second)) best = {a, b};
      }
    }
    return best;
  }

  /// A view with a dimension for each of `labels`. Those that the term lacks have extent 1.
  static Value arranged(const Term& term, const Labels& labels) {
    Shape order;
    Shape shape;
    for (const char label : labels) {
      if (has_label(term.labels, label)) order.push_back(static_cast<std::int64_t>(term.labels.find(label)));
      shape.push_back(has_label(term.labels, label) ? term.value.size(term.labels.find(label)) : 1);
    }
    return term.value.permute(order).view(shape);
  }

  /// The same with one dimension for each group of labels.
  Value grouped(const Term& term, const Labels& first, const Labels& second, const Labels& third) const {
    const Value x = arranged(term, first + second + third);
    const Shape shape{shape_of(first).numel(), shape_of(second).numel(), shape_of(third).numel()};
    return reshaped_strides(x.shape(), data_of(x).slots->strides, shape) ? x.view(shape) : as_value(x.reshape(shape));
  }

  template <class E>
  Term sum_of(const E& e, const Labels& labels, const Labels& needed) const {
    Over over;
    for (const char label : labels_among(labels, needed, false)) over.dims |= 1U << labels.find(label);
    return {as_value(sum_over(op_, e, over)), labels_among(labels, needed)};
  }

  Term summed(const Term& term, const Labels& needed) const {
    return labels_among(term.labels, needed) == term.labels ? term : sum_of(term.value, term.labels, needed);
  }

  Term contracted(const Term& a, const Term& b, const Labels& needed) const {
    const Labels shared = labels_among(a.labels, b.labels);
    const Labels batch = labels_among(shared, needed);
    const Labels inner = labels_among(shared, needed, false);
    const Labels left = labels_among(a.labels, shared, false);
    const Labels right = labels_among(b.labels, shared, false);
    const Labels kept = batch + left + right;
    if (inner.empty()) {
      const Labels all = labels_among(needed, kept);
      Labels order;
      for (const char label : all) order.append(has_label(order, label) ? 0 : 1, label);
      return {as_value(arranged(a, order) * arranged(b, order)), order};
    }
    const bool suits_blas = !left.empty() && !right.empty() && size_of(left + right + inner) > max_fused_products;
    if (!suits_blas && std::ssize(kept + inner) <= max_rank)
      return sum_of(arranged(a, kept + inner) * arranged(b, kept + inner), kept + inner, kept);
    return {product(grouped(a, batch, left, inner), grouped(b, batch, inner, right)).view(shape_of(kept)), kept};
  }

  static Value product(const Value& a, const Value& b) {
    if constexpr (!Floating<T> || sizeof(T) == 1) {
      return as_value(matmul(a, b));
    } else if constexpr (IsTracked) {
      const auto rule = [x = detached(a), y = detached(b)](const FixedVar<T, B>& grad) {
        return std::array{rounded_product<T, B>(grad, y.transpose(1, 2), {}),
                          rounded_product<T, B>(x.transpose(1, 2), grad, {})};
      };
      return with_gradients<T, B>(rounded_product<T, B>(detached(a), detached(b), {}), std::array{a, b}, rule);
    } else {
      return rounded_product<T, B>(a, b, {});
    }
  }

  const char* op_;
  std::vector<Term> terms_;
  std::map<char, std::int64_t> extents_;
};

template <class First, class... Rest>
auto contracted(const char* op, const std::vector<Labels>& inputs, const Labels& output, const First& first,
                const Rest&... rest) {
  using T = typename Plain<Common<First, Rest...>>::type;
  using B = typename Plain<decltype(backend_of(first, rest...))>::type;
  static_assert(!std::is_same_v<T, bool>, "bools cannot be contracted: use cast<T>(e)");
  Contraction<T, B, (Tracked<First> || ... || Tracked<Rest>)> contraction(op);
  auto labels = inputs.begin();
  contraction.add(first, *labels);
  (contraction.add(rest, *++labels), ...);
  return contraction.result(output);
}

}  // namespace detail

/// Sums products of the operands as Einstein's notation says, as in `einsum("bij,bjk->bik", a, b)`.
template <Expression First, Expression... Rest>
auto einsum(std::string_view equation, const First& first, const Rest&... rest) {
  const Shape shapes[] = {first.shape(), rest.shape()...};
  const detail::Equation parsed(equation, shapes);
  return detail::contracted("einsum", parsed.inputs, parsed.output, first, rest...);
}

/// Sums products over the listed dimensions of `a` and of `b`, in pairs. The others of `a` come first in the result.
template <Expression A, Expression B>
auto tensordot(const A& a, const B& b, const Shape& dims_of_a, const Shape& dims_of_b) {
  using namespace detail;
  constexpr const char* op = "tensordot";
  if (dims_of_a.size() != dims_of_b.size())
    fail<ValueError>(op, "the dimensions ", dims_of_a, " and ", dims_of_b, " differ in number");
  to_dim_set(op, dims_of_a, a.dim());
  to_dim_set(op, dims_of_b, b.dim());
  const Labels left("abcdefgh", static_cast<std::size_t>(a.dim()));
  Labels right("ABCDEFGH", static_cast<std::size_t>(b.dim()));
  for (int k = 0; k < dims_of_a.size(); ++k) {
    const std::int64_t x = a.size(dims_of_a[k]);
    const std::int64_t y = b.size(dims_of_b[k]);
    if (x != y && x != 1 && y != 1)
      fail<ShapeError>(op, "dimension ", dims_of_a[k], " of shape ", a.shape(), " does not fit dimension ",
                       dims_of_b[k], " of shape ", b.shape());
    right[static_cast<std::size_t>(wrap_dim(op, dims_of_b[k], b.dim()))] =
        static_cast<char>('a' + wrap_dim(op, dims_of_a[k], a.dim()));
  }
  return contracted(op, {left, right}, labels_among(left, right, false) + labels_among(right, left, false), a, b);
}

/// Over the last `dims` dimensions of `a`, and the first `dims` of `b`.
template <Expression A, Expression B>
auto tensordot(const A& a, const B& b, detail::Extent dims = 2) {
  if (dims.value < 0 || dims.value > std::min(a.dim(), b.dim()))
    detail::fail<ShapeError>("tensordot", dims.value, " dimensions do not fit shapes ", a.shape(), " and ", b.shape());
  Shape last;
  Shape first;
  for (std::int64_t d = 0; d < dims.value; ++d) {
    last.push_back(d - dims.value);
    first.push_back(d);
  }
  return tensordot(a, b, last, first);
}

}  // namespace tensorkit
