#include "tools/locate/counterpart.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "tools/compare/compare.hpp"
#include "tools/compare/pairs.hpp"

namespace tinforge {
namespace {

constexpr int kSamples = 256;
constexpr std::size_t kMostAxesPermuted = 5;
// Values decide the order of axes. Where they are too wrong to, shapes do.
constexpr double kCostOfUnlikeShapes = 0.25;

double element_at(const Tensor& tensor, std::int64_t at) {
  double value = 0;
  load_elements(readable(tensor.type()),
                static_cast<const char*>(tensor.data()) + at * width_of(tensor.type()), 1, &value);
  return value;
}

// Whether one shape only splits the other's axes.
bool are_alike(Ints a, Ints b) {
  for (Ints* shape : {&a, &b}) {
    std::erase(*shape, 1);
    std::partial_sum(shape->begin(), shape->end(), shape->begin(), std::multiplies());
  }
  return std::ranges::includes(a, b) || std::ranges::includes(b, a);
}

// From 0 to 1, over a sample. A wrong scale or offset does not lower it.
double correlation(const Tensor& found, const Tensor& other, const Ints& shape,
                   const Ints& strides) {
  std::minstd_rand random;
  double count = 0, a = 0, b = 0, aa = 0, bb = 0, ab = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    const std::int64_t at = static_cast<std::int64_t>(random()) % found.size();
    std::int64_t offset = 0;
    for (std::int64_t axis = std::ssize(shape) - 1, rest = at; axis >= 0; rest /= shape[axis--]) {
      offset += rest % shape[axis] * strides[axis];
    }
    const double x = element_at(found, at);
    const double y = element_at(other, offset);
    if (!std::isfinite(x) || !std::isfinite(y)) continue;
    count += 1, a += x, b += y, aa += x * x, bb += y * y, ab += x * y;
  }
  const double result =
      (count * ab - a * b) / std::sqrt((count * aa - a * a) * (count * bb - b * b));
  return std::isfinite(result) ? std::abs(result) : 0;
}

Tensor arranged_like(const Tensor& found, const Tensor& other) {
  Ints own = other.shape();
  std::erase(own, 1);
  if (own.size() < 2 || own.size() > kMostAxesPermuted) return other.reshaped(found.shape());
  const Ints own_strides = dense_strides(own);
  std::vector<int> order(own.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<int> best = order;
  double best_score = -1;
  do {
    Ints shape;
    Ints strides;
    for (const int axis : order) shape.push_back(own[axis]), strides.push_back(own_strides[axis]);
    const double score = correlation(found, other, shape, strides) -
                         (are_alike(shape, found.shape()) ? 0 : kCostOfUnlikeShapes);
    if (score > best_score) std::tie(best, best_score) = std::pair(order, score);
  } while (std::ranges::next_permutation(order).found);
  return (std::ranges::is_sorted(best) ? other : transposed(other.reshaped(own), best))
      .reshaped(found.shape());
}

bool are_of_a_kind(DataType a, DataType b) { return is_float(a) ? is_float(b) : a == b; }

}  // namespace

std::optional<Counterpart> nearest_tensor(const Tensor& found,
                                          const std::vector<std::string>& names,
                                          const TensorMap& reference) {
  std::optional<Counterpart> best;
  for (const std::string& name : names) {
    const Tensor& other = reference.at(name);
    if (other.size() != found.size() || !are_of_a_kind(found.type(), other.type())) continue;
    Tensor expected = arranged_like(found, other);
    const double error = Difference(found, expected).error();
    if (!best || error < best->error) best = {{name}, std::move(expected), error};
  }
  return best;
}

std::optional<Counterpart> nearest_columns(const Tensor& found, std::vector<std::string> names,
                                           const TensorMap& reference) {
  if (found.shape().empty() || !is_float(found.type())) return std::nullopt;
  const std::int64_t columns = found.shape().back();
  const std::int64_t rows = found.size() / columns;
  Counterpart joined{{}, uninitialised_tensor(DataType::float64, found.shape())};
  for (std::int64_t filled = 0; filled < columns;) {
    std::optional<Counterpart> best;
    for (const std::string& name : names) {
      const std::int64_t width = reference.at(name).size() / rows;
      if (width == 0 || width == columns || filled + width > columns) continue;
      Tensor part = uninitialised_tensor(found.type(), {rows, width});
      copy_strided(found, filled, {columns, 1}, part);
      std::optional<Counterpart> one = nearest_tensor(part, {name}, reference);
      if (one && (!best || one->error < best->error)) best = std::move(one);
    }
    if (!best) return std::nullopt;
    const std::vector<double> values = to_vector<double>(best->expected);
    const std::int64_t width = best->expected.shape()[1];
    for (std::int64_t row = 0; row < rows; ++row) {
      std::copy_n(&values[row * width], width,
                  &joined.expected.values<double>()[row * columns + filled]);
    }
    filled += width;
    std::erase(names, best->tensors[0]);
    joined.tensors.push_back(best->tensors[0]);
  }
  joined.error = Difference(found, joined.expected).error();
  return joined;
}

}  // namespace tinforge
