#include <algorithm>
#include <cctype>
#include <ranges>

#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

// One character for each axis. The axes of an ellipsis get 1, 2, 3... counted from its end.
using Labels = std::string;

struct Term {
  Expr x;
  Labels labels;

  int axis(char label) const { return static_cast<int>(labels.find(label)); }
};

bool has(std::string_view labels, char label) { return labels.find(label) != Labels::npos; }

Labels ellipsis(int count) {
  Labels labels;
  for (; count > 0; --count) labels += static_cast<char>(count);
  return labels;
}

Labels parse_labels(std::string text, int ellipsis_axes) {
  const std::size_t dots = text.find("...");
  if (dots != Labels::npos) text.erase(dots, 3);
  if (!std::ranges::all_of(text, [](unsigned char letter) { return std::isalpha(letter) != 0; })) {
    fail<ModelError>("'{}' in the equation is not made of letters", text);
  }
  return dots == Labels::npos ? text : text.insert(dots, ellipsis(ellipsis_axes));
}

Labels those(const Labels& labels, const auto& is_wanted) {
  Labels chosen;
  std::ranges::copy_if(labels, std::back_inserter(chosen), is_wanted);
  return chosen;
}

Expr arranged(const Term& term, const Labels& labels) {
  Axes order;
  for (const char label : labels) order.push_back(term.axis(label));
  return term.x.transpose(order);
}

// Takes the diagonal wherever a label repeats.
Term diagonal(Term term) {
  for (int axis = term.x.rank(); axis-- > 0;) {
    const int first = term.axis(term.labels[axis]);
    if (first == axis) continue;
    const Dim size =
        term.x.region().unify(term.x.dim(first), term.x.dim(axis), "a diagonal needs a square");
    term.x = term.x.move_axis(axis, first)
                 .merge_axes(first, 2)
                 .take(first, term.x.region().positions(size) * (size + 1));
    term.labels.erase(axis, 1);
  }
  return term;
}

// Sums of 16-bit floats stay in float32, until the whole result is rounded.
Term summed_except(Term term, const Labels& needed) {
  for (int axis = term.x.rank(); axis-- > 0;) {
    if (has(needed, term.labels[axis])) continue;
    term.x = term.x.widened().sum({axis}).squeeze(axis);
    term.labels.erase(axis, 1);
  }
  return term;
}

// `needed` are the labels of later terms and of the result.
Term contracted(Term a, Term b, const Labels& needed) {
  // A size of 1 broadcasts, so its axis is as good as absent.
  for (const char label : Labels(a.labels)) {
    if (!has(b.labels, label)) continue;
    Term& single = a.x.dim(a.axis(label)) == 1 ? a : b;
    if (single.x.dim(single.axis(label)) != 1) continue;
    single.x = single.x.squeeze(single.axis(label));
    std::erase(single.labels, label);
  }
  a = summed_except(a, needed + b.labels);
  b = summed_except(b, needed + a.labels);
  if (a.x.dtype() != b.x.dtype()) {
    a.x = a.x.widened();
    b.x = b.x.widened();
  }
  const Labels batch = those(a.labels, [&](char c) { return has(b.labels, c) && has(needed, c); });
  const Labels inner = those(a.labels, [&](char c) { return !has(needed, c); });
  const Labels rows = those(a.labels, [&](char c) { return !has(b.labels, c); });
  const Labels columns = those(b.labels, [&](char c) { return !has(a.labels, c); });
  const auto sizes = [](const Term& term, const Labels& labels) {
    Shape shape;
    for (const char label : labels) shape.push_back(term.x.dim(term.axis(label)));
    return shape;
  };
  const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
    Shape shape = sizes(term, batch);
    shape.insert(shape.end(), {product(sizes(term, down)), product(sizes(term, across))});
    return arranged(term, batch + down + across).reshape(shape);
  };
  for (const char label : inner) {
    a.x.region().unify(a.x.dim(a.axis(label)), b.x.dim(b.axis(label)), "summed axes must match");
  }
  const Expr left = matrices(a, rows, inner);
  const Expr right = matrices(b, inner, columns);
  const Expr result = inner.empty() ? left * right : matmul(left, right);
  return {result.split_axis(-2, sizes(a, rows)).split_axis(-1, sizes(b, columns)),
          batch + rows + columns};
}

// With no arrow, the result has the ellipsis and then, in order, the letters that appear once.
Labels implicit_result(Labels all, int ellipsis_axes) {
  std::ranges::sort(all);
  return ellipsis(ellipsis_axes) +
         those(all, [&](char c) { return c > kMaxRank && std::ranges::count(all, c) == 1; });
}

Items einsum(Call& n) {
  std::string equation(n.text("equation"));
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string operands = equation.substr(0, arrow) + ",";
  if (std::ranges::count(operands, ',') != n.input_count() || n.input_count() > kMaxRank) {
    fail<ModelError>("'{}' does not have {} operands, or has too many", equation, n.input_count());
  }
  std::vector<Term> terms;
  Labels all;
  int ellipsis_axes = 0;
  for (std::size_t start = 0; start < operands.size(); start = operands.find(',', start) + 1) {
    const std::string text = operands.substr(start, operands.find(',', start) - start);
    const Expr x = n[static_cast<int>(terms.size())];
    const int unnamed = x.rank() - static_cast<int>(parse_labels(text, 0).size());
    const Labels labels = parse_labels(text, unnamed);
    if (std::ssize(labels) != x.rank())
      fail<ModelError>("'{}' does not fit {} axes", text, x.rank());
    ellipsis_axes = std::max(ellipsis_axes, unnamed);
    all += labels;
    terms.push_back(diagonal({n.input_count() > 2 ? x.widened() : x, labels}));
  }
  const Labels result = arrow == Labels::npos
                            ? implicit_result(all, ellipsis_axes)
                            : parse_labels(equation.substr(arrow + 2), ellipsis_axes);
  Term total = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) {
    Labels needed = result;
    for (const Term& later : terms | std::views::drop(i + 1)) needed += later.labels;
    total = contracted(total, terms[i], needed);
  }
  total = summed_except(total, result);
  if (!std::ranges::is_permutation(total.labels, result)) {
    fail<ModelError>("the result of '{}' repeats a letter, or has one that no operand has",
                     equation);
  }
  return {arranged(total, result).cast(n[0].dtype())};
}

}  // namespace

Operators einsum_operators() { return {{"Einsum", kVariadic, einsum, "equation"}}; }

}  // namespace tinforge::importer
