// GELU fusion by polynomial matching: arithmetic is expanded in x and in erf or tanh, so any order
// of its terms matches. The coefficients must be GELU's to within the precision of the type.

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "passes/patterns.hpp"

namespace tinforge {
namespace {

constexpr int kDeepest = 6;

// Coefficients by the powers of x and of the curve.
using Polynomial = std::map<std::pair<int, int>, double>;

bool is_arithmetic(Value value) {
  return is_pointwise(value, Opcode::add) || is_pointwise(value, Opcode::mul) ||
         (is_pointwise(value, Opcode::div) && scalar_of(value.input(1)));
}

std::optional<Polynomial> polynomial_of(Value value, Value x, Value curve, int depth = 0) {
  if (value == x) return Polynomial{{{1, 0}, 1}};
  if (value == curve) return Polynomial{{{0, 1}, 1}};
  if (const auto constant = scalar_of(value)) return Polynomial{{{0, 0}, *constant}};
  if (depth == kDeepest || !is_arithmetic(value)) return std::nullopt;
  auto left = polynomial_of(value.input(0), x, curve, depth + 1);
  auto right = left ? polynomial_of(value.input(1), x, curve, depth + 1) : std::nullopt;
  if (!right) return std::nullopt;
  if (is_pointwise(value, Opcode::add)) {
    for (const auto& [powers, coefficient] : *right) (*left)[powers] += coefficient;
    return left;
  }
  if (is_pointwise(value, Opcode::div)) right->begin()->second = 1 / right->begin()->second;
  Polynomial result;
  for (const auto& [a, first] : *left) {
    for (const auto& [b, second] : *right) {
      result[{a.first + b.first, a.second + b.second}] += first * second;
    }
  }
  return result;
}

bool is_close(const std::optional<Polynomial>& found, const Polynomial& wanted, DataType type) {
  const double tolerance = type == DataType::float32   ? 1e-6
                           : type == DataType::float16 ? 2e-3
                                                       : 1e-2;
  return found && std::ranges::equal(*found, wanted, [&](const auto& a, const auto& b) {
           return a.first == b.first && std::abs(a.second - b.second) <= tolerance * b.second;
         });
}

void collect_terms(Value value, Values& found, int depth = 0) {
  if (scalar_of(value) || std::ranges::count(found, value) > 0) return;
  found.push_back(value);
  if (depth == kDeepest || !is_arithmetic(value)) return;
  for (const Value& input : value.node().inputs) collect_terms(input, found, depth + 1);
}

}  // namespace

std::optional<Value> recover_gelu(Rewriter& r, const Node& node) {
  if (node.outputs.empty() || !is_arithmetic(node.output())) return std::nullopt;
  const DataType type = node.outputs[0].dtype;
  if (compute_type(type) != DataType::float32) return std::nullopt;
  const double tanh_factor = std::sqrt(2 / std::numbers::pi);
  const Polynomial erf_argument{{{1, 0}, 1 / std::numbers::sqrt2}};
  const Polynomial tanh_argument{{{1, 0}, tanh_factor}, {{3, 0}, tanh_factor * 0.044715}};
  const Polynomial whole{{{1, 0}, 0.5}, {{1, 1}, 0.5}};

  Values terms;
  collect_terms(node.output(), terms);
  for (const Value& curve : terms) {
    const bool is_erf = is_pointwise(curve, Opcode::erf);
    if (!is_erf && !is_pointwise(curve, Opcode::tanh)) continue;
    for (const Value& x : terms) {
      if (x.type() == node.outputs[0] &&
          is_close(polynomial_of(node.output(), x, curve), whole, type) &&
          is_close(polynomial_of(curve.input(0), x, {}), is_erf ? erf_argument : tanh_argument,
                   type)) {
        return r.unary(is_erf ? Opcode::gelu : Opcode::gelu_tanh, r.mapped(x));
      }
    }
  }
  return std::nullopt;
}

}  // namespace tinforge
