#include "accuracy/error_meter.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/convert.hpp"

namespace tinforge {
namespace {

// Fewer values, or mostly zeros as after a ReLU, say too little of a slice's size.
constexpr std::int64_t kFewestValuesInSlice = 4;
// A slice whose mean square is below this share of the whole's counts as that large.
constexpr double kSmallestSlice = 1e-9;

bool is_finite(double x) { return std::isfinite(x); }

}  // namespace

bool has_new_non_finite(const Tensor& found, const Tensor& expected) {
  if (!is_float(found.type())) return false;
  const std::vector<double> actual = to_vector<double>(found);
  if (std::ranges::all_of(actual, is_finite)) return false;
  const std::vector<double> wanted = to_vector<double>(expected);
  if (found.shape() != expected.shape()) return std::ranges::all_of(wanted, is_finite);
  return !std::ranges::equal(actual, wanted,
                             [](double a, double b) { return is_finite(a) || !is_finite(b); });
}

void ErrorMeter::Sums::add(double difference, double value) {
  differences += difference * difference;
  values += value * value;
  nonzero += value != 0 ? 1 : 0;
  ++count;
}

void ErrorMeter::add(const Tensor& found, const Tensor& expected) {
  const Ints& shape = expected.shape();
  is_broken_ = is_broken_ || found.shape() != shape || has_new_non_finite(found, expected);
  if (is_broken_) return;
  if (std::exchange(is_first_, false)) {
    for (const std::int64_t size : shape) {
      axes_.emplace_back(size > 1 && size < expected.size() ? size : 0);
    }
    if (shape.size() > 1 && shape.back() == expected.size()) axes_.back().resize(shape.back());
  }
  if (axes_.size() != shape.size()) axes_.clear();
  const std::vector<double> wanted = to_vector<double>(expected);
  std::vector<double> differences = to_vector<double>(found);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (is_finite(wanted[i])) whole_.add(differences[i] -= wanted[i], wanted[i]);
  }
  const Ints strides = dense_strides(shape);
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (std::ssize(axes_[axis]) != shape[axis]) axes_[axis].clear();
    for (std::size_t i = 0; !axes_[axis].empty() && i < wanted.size();) {
      for (Sums& slice : axes_[axis]) {
        for (const std::size_t end = i + strides[axis]; i < end; ++i) {
          if (is_finite(wanted[i])) slice.add(differences[i], wanted[i]);
        }
      }
    }
  }
}

double ErrorMeter::balanced_error(const std::vector<Sums>& slices) const {
  const double least = kSmallestSlice * whole_.values / static_cast<double>(whole_.count);
  double sum = 0;
  double counted = 0;
  for (const Sums& slice : slices) {
    if (slice.nonzero < std::max(kFewestValuesInSlice, slice.count / 2)) continue;
    sum += slice.differences / std::max(slice.values, least * static_cast<double>(slice.count));
    ++counted;
  }
  return counted == 0 ? 0 : std::sqrt(sum / counted);
}

double ErrorMeter::error() const {
  if (is_broken_) return HUGE_VAL;
  if (whole_.differences == 0) return 0;
  double error = whole_.values > 0 ? std::sqrt(whole_.differences / whole_.values) : 1;
  for (const std::vector<Sums>& slices : axes_) error = std::max(error, balanced_error(slices));
  return error;
}

}  // namespace tinforge
