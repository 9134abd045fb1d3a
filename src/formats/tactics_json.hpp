#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// One layer's choice, as Polygraphy's tactic replay files hold it.
struct TacticRecord {
  struct Operand {
    std::string type;  ///< Such as "DataType.FLOAT".
    Ints strides;
    std::int64_t vectorized_axis = -1;
    std::int64_t components = 1;

    auto operator<=>(const Operand&) const = default;
  };

  std::int64_t implementation = 0;
  std::int64_t tactic = 0;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;

  auto operator<=>(const TacticRecord&) const = default;
};

/// By layer name.
using TacticRecords = std::map<std::string, TacticRecord>;

/// TensorRT's name for the type, or one in its style.
std::string tactic_type_name(DataType type);

/// These throw FileError.
TacticRecords load_tactics(const std::string& path);
void save_tactics(const std::string& path, const TacticRecords& records);

}  // namespace tinforge

#pragma GCC visibility pop
