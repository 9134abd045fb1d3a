#pragma once

#include <vector>

#include "base/tensor.hpp"

namespace tinforge {

/// Whether `found` has a NaN or an infinity that `expected` has not. Where the shapes differ, any
/// in `expected` excuses it.
bool has_new_non_finite(const Tensor& found, const Tensor& expected);

/// The relative L2 error of one float tensor over several runs.
class ErrorMeter {
 public:
  void add(const Tensor& found, const Tensor& expected);
  /// The largest of the plain error and, for each axis, that with every slice along it scaled to
  /// one size, so that large channels cannot hide small ones. Infinite after a new NaN or infinity.
  double error() const;

 private:
  struct Sums {
    double differences = 0;  ///< Squared, as the values are.
    double values = 0;
    std::int64_t nonzero = 0;
    std::int64_t count = 0;

    void add(double difference, double value);
  };

  double balanced_error(const std::vector<Sums>& slices) const;

  Sums whole_;
  /// For each axis, its slices; none once its size has changed from run to run.
  std::vector<std::vector<Sums>> axes_;
  bool is_first_ = true;
  bool is_broken_ = false;
};

}  // namespace tinforge
