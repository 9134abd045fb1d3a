#include "support/tensors.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "base/bytes.hpp"
#include "base/convert.hpp"

namespace tinforge::test {
namespace {

Ints coordinates(std::int64_t position, const Ints& shape) {
  Ints point(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    point[axis] = position % shape[axis];
  }
  return point;
}

template <class Wide>
std::string compare(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  constexpr int kMostShown = 5;
  const std::vector<Wide> actual_values = to_vector<Wide>(actual);
  const std::vector<Wide> expected_values = to_vector<Wide>(expected);
  const Wide* got = actual_values.data();
  const Wide* wanted = expected_values.data();
  std::int64_t count = 0;
  std::string shown;
  for (std::int64_t i = 0, size = actual.size(); i < size; ++i) {
    if (got[i] == wanted[i]) continue;
    if constexpr (std::is_floating_point_v<Wide>) {
      if (std::isnan(got[i]) && std::isnan(wanted[i])) continue;
      const double allowed = tolerance.relative * std::abs(wanted[i]) + tolerance.absolute;
      if (std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= allowed) continue;
    }
    if (++count > kMostShown) continue;
    shown += fmt::format("; at {} {} is not {}", to_string(coordinates(i, actual.shape())), got[i],
                         wanted[i]);
  }
  if (count == 0) return {};
  return fmt::format("{} of {} elements differ{}", count, actual.size(), shown);
}

}  // namespace

Range usual_range(DataType type) {
  if (is_float(type)) return {};
  if (type == DataType::boolean) return {0, 1};
  return is_signed_integer(type) ? Range{-9, 9} : Range{0, 15};
}

Tensor random_tensor(DataType type, const Ints& shape, Range range, std::mt19937& random) {
  // A faster source than `random` itself, since tests are built without optimisation.
  std::uint64_t state = random();
  const double step = is_float(type) ? range.step : 1;
  const double span = range.high - range.low + step;
  std::vector<double> values(element_count(shape));
  for (double *value = values.data(), *end = value + values.size(); value != end; ++value) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    const double offset = static_cast<double>(state >> 32) * 0x1p-32 * span;
    *value = range.low + (step > 0 ? std::floor(offset / step) * step : offset);
  }
  return float_tensor(type, shape, values);
}

Tensor with_planted(const Tensor& tensor, const std::vector<double>& values, std::mt19937& random) {
  Tensor planted = copy_of(tensor);
  for (const double value : values) {
    if (tensor.size() == 0) break;
    store_elements(&value, 1, tensor.type(),
                   static_cast<std::byte*>(planted.data()) +
                       random() % tensor.size() * size_of(tensor.type()));
  }
  return planted;
}

std::string difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) {
    return fmt::format("{}{} is not {}{}", actual.type(), to_string(actual.shape()),
                       expected.type(), to_string(expected.shape()));
  }
  if (actual.size() == 0 || std::memcmp(actual.data(), expected.data(), actual.bytes()) == 0) {
    return {};
  }
  if (is_float(actual.type())) return compare<double>(actual, expected, tolerance);
  // As bytes, since a boolean must be exactly 0 or 1.
  const auto as_number = [](const Tensor& tensor) {
    const DataType type = is_integer(tensor.type()) ? tensor.type() : DataType::uint8;
    return Tensor(type, tensor.shape(), const_cast<void*>(tensor.data()));
  };
  return compare<std::int64_t>(as_number(actual), as_number(expected), tolerance);
}

double typical_magnitude(const Tensor& tensor) {
  constexpr double kLargest = 5e3;
  constexpr std::size_t kMostSamples = 4093;
  const std::vector<double> values = to_vector<double>(tensor);
  double sum = 0;
  double count = 0;
  for (std::size_t i = 0; i < values.size(); i += (values.size() / kMostSamples) | 1) {
    const double magnitude = std::abs(values[i]);
    if (magnitude > 0 && magnitude < kLargest) {
      sum += magnitude;
      ++count;
    }
  }
  return count > 0 ? sum / count : 0;
}

}  // namespace tinforge::test
