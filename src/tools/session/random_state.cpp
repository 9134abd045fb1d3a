// Polygraphy's default inputs, which are the numbers of NumPy's RandomState.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <random>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "tools/session/feed.hpp"

namespace tinforge {
namespace {

class RandomState {
 public:
  explicit RandomState(std::uint32_t seed) : random_(seed) {}

  Tensor uniform(DataType type, const Ints& shape, ValueRange range) {
    const double span = range.greatest - range.least;
    return filled<double>(type, shape, [&] {
      const double high = static_cast<double>(random_() >> 5);
      const double unit = (high * 0x1p26 + static_cast<double>(random_() >> 6)) * 0x1p-53;
      // Volatile, so that the product is rounded before the sum on every processor.
      const volatile double scaled = unit * span;
      if (std::isinf(range.greatest)) return range.greatest;
      return std::isinf(range.least) ? range.least : scaled + range.least;
    });
  }

  // Draws of the fewest bits that hold the span, until one lies in it.
  Tensor integers(DataType type, const Ints& shape, std::int64_t least, std::int64_t greatest) {
    const auto span = static_cast<std::uint64_t>(greatest) - static_cast<std::uint64_t>(least);
    const std::uint64_t mask = span == 0 ? 0 : ~std::uint64_t{0} >> std::countl_zero(span);
    const int width =
        type == DataType::boolean ? 1 : std::min(span >> 32 ? 64 : 32, 8 * int(size_of(type)));
    bits_left_ = 0;
    return filled<std::uint64_t>(type, shape, [&] {
      std::uint64_t offset = 0;
      while (span > 0 && (offset = draw(width) & mask) > span) continue;
      return static_cast<std::uint64_t>(least) + offset;
    });
  }

 private:
  // Types of fewer bits share one 32-bit draw, from its low end.
  std::uint64_t draw(int width) {
    if (width == 64) {
      const std::uint64_t high = random_();
      return high << 32 | random_();
    }
    bits_ = bits_left_ == 0 ? random_() : bits_ >> width;
    bits_left_ = (bits_left_ == 0 ? 32 : bits_left_) - width;
    return bits_;
  }

  template <class Wide>
  static Tensor filled(DataType type, const Ints& shape, const auto& next) {
    Tensor tensor = uninitialised_tensor(type, shape);
    std::array<Wide, 1024> block{};
    for (std::int64_t at = 0; at < tensor.size(); at += std::ssize(block)) {
      const std::int64_t count = std::min<std::int64_t>(block.size(), tensor.size() - at);
      std::generate_n(block.begin(), count, next);
      store_elements(block.data(), count, is_opaque(type) ? DataType::uint8 : type,
                     static_cast<char*>(tensor.data()) + at * width_of(type));
    }
    return tensor;
  }

  std::mt19937 random_;
  std::uint64_t bits_ = 0;
  int bits_left_ = 0;
};

Tensor draw_input(RandomState& random, const OnnxSignature::Port& port, const Ints& shape,
                  ValueRange range) {
  const DataType type = *port.dtype;
  if (range.least > range.greatest) {
    fail<InputError>("the range [{}, {}] of input '{}' is empty", range.least, range.greatest,
                     port.name);
  }
  if (is_float(type)) return random.uniform(type, shape, range);
  if (type == DataType::boolean) {
    const bool least = range.least != 0;
    const bool greatest = range.greatest != 0;
    return random.integers(type, shape, least && greatest, least || greatest);
  }
  const int bits = 8 * static_cast<int>(size_of(type));
  const double limit = std::ldexp(1, is_signed_integer(type) || bits == 64 ? bits - 1 : bits);
  const double least = is_signed_integer(type) ? -limit : 0;
  if (!(std::trunc(range.least) >= least) || !(range.greatest < limit)) {
    fail<InputError>("the range [{}, {}] does not fit input '{}', which is {}", range.least,
                     range.greatest, port.name, type);
  }
  return random.integers(type, shape, static_cast<std::int64_t>(range.least),
                         static_cast<std::int64_t>(range.greatest));
}

ValueRange range_for(const OnnxSignature::Port& port, const SessionOptions& options) {
  if (options.integer_range && is_integer(*port.dtype)) return *options.integer_range;
  if (options.float_range && is_float(*port.dtype)) return *options.float_range;
  return setting_for(options.value_ranges, port.name).value_or(ValueRange());
}

Ints shape_for(const OnnxSignature::Port& port, const ShapeMap& given,
               const std::vector<Profile>& profiles) {
  if (given.contains(port.name)) return given.at(port.name);
  if (!profiles.empty() && profiles[0].contains(port.name)) {
    const Ints& least = profiles[0].at(port.name).min;
    if (!least.empty() && !gives_values(port, least)) return least;
  }
  if (!port.shape) {
    fail<InputError>("input '{}' has no declared shape; give one with --input-shapes", port.name);
  }
  Ints shape;
  for (const Dim& dim : *port.shape) {
    shape.push_back(evaluate_if_known({dim}, {}).value_or(Ints{1})[0]);
  }
  return shape;
}

}  // namespace

bool uses_random_state(const SessionOptions& options, const Ports& inputs) {
  const auto is_given_values = [&](const OnnxSignature::Port& port) {
    const auto given = options.input_shapes.find(port.name);
    return given != options.input_shapes.end() && gives_values(port, given->second) &&
           given->second != Ints{1};
  };
  return options.generator == InputGenerator::random_state || options.has_ranges() ||
         std::ranges::any_of(inputs, is_given_values);
}

TensorMap random_state_inputs(const SessionOptions& options, const Ports& inputs,
                              const std::vector<Profile>& profiles, int iteration) {
  for (const auto& [name, shape] : options.input_shapes) index_of(inputs, name);
  for (const auto& [name, range] : options.value_ranges) {
    if (!name.empty()) index_of(inputs, name);
  }
  RandomState random(options.seed + iteration);
  TensorMap tensors;
  for (const OnnxSignature::Port& port : inputs) {
    const Ints shape = shape_for(port, options.input_shapes, profiles);
    if (options.input_shapes.contains(port.name) && gives_values(port, shape)) {
      tensors[port.name] = integer_tensor(*port.dtype, {std::ssize(shape)}, shape);
      continue;
    }
    check_shape(port, shape);
    tensors[port.name] = draw_input(random, port, shape, range_for(port, options));
  }
  return tensors;
}

}  // namespace tinforge
