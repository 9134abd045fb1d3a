#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "jit/findings.hpp"
#include "jit/inputs.hpp"

namespace tinforge {

/// Sets of tensors to go over more than once. All but the first few wait in a temporary file.
class Samples {
 public:
  /// Takes a model's inputs from `source`. Throws InputError, starting with `subject`, if there are
  /// none, or one has a wrong name, type or shape, or holds a NaN.
  static Samples collect(const SampleSource& source, const Ports& inputs, std::string_view subject);

  void add(const TensorMap& tensors);
  std::size_t size() const { return samples_.size(); }
  TensorMap at(std::size_t index) const;
  ShapeMap shapes_of(std::size_t index) const;
  /// Of all that `collect` has taken.
  const std::string& digest() const { return digest_; }
  /// For each float input among those, an interval in which uniform noise has about its mean and
  /// variance.
  InputIntervals intervals() const;

 private:
  struct Stored {
    DataType type;
    Ints shape;
    Tensor in_memory;
    std::int64_t offset = -1;
  };

  /// Of an input's finite values.
  struct Moments {
    double count = 0;
    double sum = 0;
    double squares = 0;
    float least = HUGE_VALF;
    float greatest = -HUGE_VALF;
  };

  void note_values(const std::string& input, const Tensor& tensor);
  std::int64_t spill(const Tensor& tensor);

  std::vector<std::map<std::string, Stored>> samples_;
  std::string digest_;
  std::map<std::string, Moments> moments_;
  std::size_t memory_bytes_ = 0;
  std::shared_ptr<Descriptor> file_;
  std::int64_t file_bytes_ = 0;
};

}  // namespace tinforge
