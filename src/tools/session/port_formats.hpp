#pragma once

#include <optional>
#include <vector>

#include "frontend/onnx/import.hpp"

namespace tinforge {

/// How the caller keeps an input or output in memory. Its declared shape stays the model's.
struct PortFormat {
  std::optional<DataType> type;
  /// 2 for HWC and 3 for DHWC: the last axes, which in memory come before the channels.
  int axes_before_channels = 0;
};

/// The model between the casts and transposes that the formats need. Each list has a format for
/// each port, or one for all, or none. Throws InputError.
OnnxModel with_port_formats(const OnnxModel& model, const std::vector<PortFormat>& inputs,
                            const std::vector<PortFormat>& outputs);

}  // namespace tinforge
