#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tinforge {

inline constexpr std::size_t kLongestCalibrationCache = std::size_t{1} << 30;

/// What TensorRT's calibration cache holds: each tensor's range is 127 times its scale.
struct CalibrationTable {
  struct Entry {
    float scale = 0;
    /// Tinforge's own, one for each channel, on lines "NAME#divisor0" and "NAME#mean0" that
    /// TensorRT passes over. A channel's range is the tensor's times its divisor.
    std::vector<float> divisors;
    std::vector<float> means;

    float range() const { return scale * 127; }
  };
  std::string algorithm;
  std::map<std::string, Entry> entries;
  /// Tinforge's own, on lines that start with "(Tinforge)": a digest of each weight that the model
  /// had, and the ends of the interval that each float input's values filled.
  std::map<std::string, std::uint32_t> weights;
  std::map<std::string, float> input_lows;
  std::map<std::string, float> input_highs;
  /// The ranges are those of generated inputs, so they are written but never read.
  bool is_made_up = false;
};

/// Blank text gives an empty table. Throws FileError, with the line.
CalibrationTable parse_calibration_cache(std::string_view text);
std::string serialize_calibration_cache(const CalibrationTable& table);

/// A tensor's name as such a file can hold it.
std::string calibration_name(std::string_view tensor);

}  // namespace tinforge
