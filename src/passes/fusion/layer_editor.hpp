#pragma once

#include <optional>
#include <vector>

#include "ir/layer.hpp"

namespace tinforge {

/// Adds other layers' work to a copy of a layer's program or epilogue.
class LayerEditor {
 public:
  explicit LayerEditor(Layer layer);

  const Program& program() const { return *layer_.program; }
  /// The store that writes the buffer.
  StoredStep store_of(int buffer) const;

  /// Adds the steps of a program with no reductions, which reads all that one store writes to
  /// `buffer`, each element once. Returns the reader's store. If it fails, loops may have been
  /// split.
  std::optional<StoredStep> append(const Layer& reader, int buffer, bool rounds);

  void add_store(StoredStep store, const Operand& output);

  Layer finish() const;

 private:
  int add(Instruction step);
  int read(Instruction load, const Operand& input);
  int position_of(int buffer) const;
  bool split(int axis, const Dim& inner);
  bool align(Program& reader, int load, int store);

  /// All its stores are extra ones, in the order of its outputs.
  Layer layer_;
};

}  // namespace tinforge
