#pragma once

#include <algorithm>

#include "support/random_graph/random_graph.hpp"

namespace tinforge::test {

/// Multiples of this step, in this range, fit every float type.
inline constexpr Range kExactRange{-2, 2, 1.0 / 16};

struct Item {
  Value value;
  bool is_exact = true;
  double scale = 2;  ///< Roughly how large the terms are that it was computed from.
  double allowance = 0;
  bool is_used = false;
};
/// Nothing if the step does not suit its operand.
using Step = std::optional<Item>;

class Generator {
 public:
  explicit Generator(unsigned seed);
  RandomGraph generate(int most_steps);

 private:
  int below(std::int64_t count) { return static_cast<int>(b_.random()() % count); }
  bool chance(double share) { return below(1000) < share * 1000; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  int last() const { return static_cast<int>(items_.size()) - 1; }

  std::int64_t some_size() { return one_of({1, 1, 2, 2, 3, 3, 4, 5, 6, 8, 8, 13, 16, 24, 32, 65}); }
  Dim some_dim() { return chance(0.25) ? Dim::symbol(one_of({"n", "m"})) : some_size(); }
  DataType some_type() {
    using enum DataType;
    return one_of({float32, float32, float16, float16, bfloat16, float64, int32, int64, int8, uint8,
                   boolean});
  }
  std::int64_t largest(const Dim& dim) const {
    return std::max(dim.evaluate(sizes_[0]), dim.evaluate(sizes_[1]));
  }
  bool fits(const Shape& shape) const {
    Ints most;
    for (const Dim& dim : shape) most.push_back(std::max<std::int64_t>(largest(dim), 1));
    constexpr std::int64_t kMostElements = 12000;
    return shape.size() <= 6 && element_count(most) <= kMostElements;
  }

  // random_graph.cpp
  Item take(int index);
  /// A new input or constant. Sizes that no input could bind are broadcast from 1.
  Item fresh(DataType type, const Shape& shape, bool may_be_constant = true);
  /// Something of `type` that broadcasts to the item's shape: an older item where one does.
  Item partner(const Item& x, DataType type);
  static Item moved(Item x, Value value, const Item& other = {.scale = 0});
  Item computed(const Item& x, Value value, double scale, const Item& other = {}) const;
  Item tamed(const Item& x);
  Step apply_step(const Item& x);

  // single_ops.cpp
  Step unary(const Item& x);
  Step binary(const Item& x);
  Step choose(const Item& x);
  Step convert(const Item& x);
  Step expand(const Item& x);
  Step transpose(const Item& x);
  Step reshape(const Item& x);
  Step slice(const Item& x);
  Step pad(const Item& x);
  Step concat(const Item& x);
  Step gather(const Item& x);
  Step reduce(const Item& x);
  Step normalize(const Item& x);
  Step matmul(const Item& x);
  Step window(const Item& x);
  Step attend(const Item& x);
  Step sequence(const Item& x);
  Value indices(const Shape& shape, const Dim& extent);
  Axes some_axes(const Item& x);
  double terms(const Dim& count) const;

  // patterns.cpp: what passes and tactics rewrite.
  Step written_attention(const Item& x);
  Step written_norm(const Item& x);
  Step written_gelu(const Item& x);
  Step power(const Item& x);
  Step scaled_matmul(const Item& x);
  Step stacked_matmuls(const Item& x);
  Step rounding_idiom(const Item& x);
  Step sibling_matmuls(const Item& x);
  Step quantized_matmul(const Item& x);
  Step image_convolution(const Item& x);
  Value exact_constant(DataType type, const Ints& shape);
  Value visible_keys(const Shape& scores);
  Item scaled_and_shifted(Item x);

  // indexing.cpp: what exporters write for assignments, windows and loops.
  Step assign(const Item& x);
  Step sliding_windows(const Item& x);
  Step stacked_trips(const Item& x);
  Step skew(const Item& x);

  CaseBuilder b_;
  std::vector<Sizes> sizes_;
  std::optional<DataType> storage_type_;
  std::vector<Item> items_;
  std::vector<int> used_;
};

}  // namespace tinforge::test
