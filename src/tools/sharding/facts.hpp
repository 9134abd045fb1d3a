#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "frontend/onnx/edit/model.hpp"

namespace tinforge {

/// What the importer finds of a model's tensors, as expressions over the sizes of its inputs.
class TensorFacts {
 public:
  /// Knows nothing.
  TensorFacts() = default;
  /// `ranks` is for inputs that declare no shape. Throws ModelError.
  TensorFacts(edit::Model model, const std::map<std::string, int>& ranks,
              const edit::Names& plugins);

  bool has(const std::string& tensor) const { return shapes_.contains(tensor); }
  const Shape& shape(const std::string& tensor) const { return shapes_.at(tensor); }
  int rank(const std::string& tensor) const { return static_cast<int>(shape(tensor).size()); }
  /// The elements of a small tensor of integers, if they are known.
  std::optional<Shape> elements(const std::string& tensor) const;
  /// The constants that a node has as that attribute, or else as that input: none if it has
  /// neither, and nothing if they are not constant.
  std::optional<Ints> integers(const edit::Node& node, std::string_view attribute,
                               std::size_t input) const;
  bool draws_random_numbers() const { return draws_random_numbers_; }

 private:
  std::unordered_map<std::string, Shape> shapes_;
  std::unordered_map<std::string, Shape> elements_;
  bool draws_random_numbers_ = false;
};

}  // namespace tinforge
