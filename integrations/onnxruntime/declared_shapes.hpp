#pragma once

#include <onnx/onnx_pb.h>

#include <cstdint>
#include <vector>

#include "tinforge/options.hpp"

namespace tinforge::ort {

using Shapes = std::vector<std::vector<std::int64_t>>;

/// The shapes that a part's engine is compiled for. To ONNX Runtime, a declared shape inside a
/// model and the name of a size are only hints, and after a node that it cannot infer it has no
/// rank. So they start from the hint or the first run, and each size is freed once a run differs in
/// it.
class DeclaredShapes {
 public:
  DeclaredShapes(const onnx::GraphProto& graph, const EngineOptions& options);

  /// Whether it can be compiled before a run.
  bool is_complete() const;
  /// Changes as little as it can, to allow these shapes too. Returns whether it has changed.
  bool widen(const Shapes& shapes);
  void write_to(onnx::GraphProto& graph) const;

 private:
  struct Input {
    enum class Rank : std::uint8_t { unseen, fixed, any } rank = Rank::unseen;
    std::vector<Dimension> shape;
  };

  bool free_names_that_differ(const Shapes& shapes);

  std::vector<Input> inputs_;
};

}  // namespace tinforge::ort
