#pragma once

// One list of small graphs, which every back end and every tactic must get right.

#include <functional>
#include <map>
#include <optional>

#include "ir/builder.hpp"
#include "ir/capabilities.hpp"
#include "ir/layer.hpp"
#include "support/tensors.hpp"

namespace tinforge::test {

/// A graph, and the range of each input's values.
struct Sample {
  Graph graph;
  std::vector<Range> ranges;

  std::vector<Tensor> inputs(const Sizes& sizes, unsigned seed = 0) const;
};

/// A Builder that names inputs and outputs itself, and makes up weights.
class CaseBuilder final : public Builder {
 public:
  CaseBuilder(DataType type, unsigned seed) : type_(type), random_(seed) {}

  /// The type that the case is run in.
  DataType type() const { return type_; }
  std::mt19937& random() { return random_; }

  Value in(const Shape& shape) { return in(type_, shape); }
  Value in(DataType type, const Shape& shape, std::optional<Range> range = {});
  /// A constant. Floats are scaled so that sums of `fan_in` products stay near 1.
  Value weights(const Ints& shape, std::int64_t fan_in = 3) {
    return weights(type_, shape, fan_in);
  }
  Value weights(DataType type, const Ints& shape, std::int64_t fan_in = 3);
  void out(Value value);
  Sample done();

  Value relu(Value x) { return binary(Opcode::max, x, 0); }
  Value clip(Value x, double low, double high) {
    return binary(Opcode::min, binary(Opcode::max, x, low), high);
  }

 private:
  DataType type_;
  std::mt19937 random_;
  std::vector<Range> ranges_;
  int outputs_ = 0;
};

/// A window over channels-last `x`. Lists that are empty hold 1s, or for `pads` half the reach.
struct WindowSpec {
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads;

  Window over(Value x) const;
};

struct Precision {
  DataType type;
  std::optional<DataType> storage_type;
  /// With no ranges, it only permits rough arithmetic before the case's own roundings.
  std::optional<DataType> quantized_type;
};

struct Case {
  std::string name;
  Precision precision;
  std::function<void(CaseBuilder&)> build;
  /// Tactics are made for the first, and run at all.
  std::vector<Sizes> sizes;

  Sample sample() const;
  /// The layers that a back end with these capabilities gets.
  LayerGraph layers(const Capabilities& capabilities) const;
};

const std::vector<Case>& all_cases();

// For the files that hold the list.

using Precisions = std::vector<Precision>;
/// float32 alone; with float16; with bfloat16 too, and float32 stored in either; integers.
Precisions single();
Precisions single_and_half();
Precisions all_floats();
Precisions integers();

class CaseList {
 public:
  /// Adds a case for each precision.
  void add(const std::string& name, const Precisions& precisions,
           const std::function<void(CaseBuilder&)>& build, const std::vector<Sizes>& sizes = {{}});
  const std::vector<Case>& cases() const { return cases_; }

 private:
  std::vector<Case> cases_;
};

Value projection(CaseBuilder& b, Value x, std::int64_t columns);

void add_matmul_cases(CaseList& list);
void add_window_cases(CaseList& list);
void add_quantized_cases(CaseList& list);
void add_attention_cases(CaseList& list);
void add_mask_cases(CaseList& list);
void add_program_cases(CaseList& list);
void add_indexing_cases(CaseList& list);
void add_fusion_cases(CaseList& list);
void add_epilogue_cases(CaseList& list);

}  // namespace tinforge::test
