#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "frontend/onnx/import.hpp"

namespace tinforge {

/// How deep subgraphs and function calls may nest.
inline constexpr int kMaxNesting = 32;
[[noreturn]] void refuse_nesting();

inline constexpr std::size_t kFewestBytesLifted = 1024;
/// Starts the location of external data that was not read, so that it is never a weight's position.
inline constexpr std::string_view kUnreadMark = "./";

/// Where a tensor says that its bytes are.
struct ExternalData {
  std::string tensor;
  std::string location;
  std::uint64_t offset = 0;
  std::optional<std::uint64_t> length;
};

/// Turns bytes into a weight. `inside` gets a part of the model's own bytes.
struct WeightSource {
  std::function<Tensor(std::string_view bytes)> inside;
  /// Without it, external data is left unread.
  std::function<Tensor(const ExternalData& data)> outside;
  bool keeps_notes = false;
  /// Is told of external data that is left unread.
  std::function<void(const ExternalData& data)> unread;
};

/// The bytes break protobuf's wire format.
class MalformedModel : public FileError {
 public:
  MalformedModel(const std::string& message, bool truncated)
      : FileError(message), is_truncated(truncated) {}

  bool is_truncated;
};

/// Splits a serialised ModelProto into structure and weights. It works on the wire format, because
/// protobuf's parser would copy every weight. By default it drops the notes on nodes, where
/// exporters leave stack traces with the paths of their machine.
OnnxModel lift_weights(std::string_view bytes, const WeightSource& source);

}  // namespace tinforge
