#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "compiler/compile.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kUsualImageSide = 224;
constexpr std::int64_t kUsualLength = 128;
constexpr std::int64_t kMostGuessedElements = 1 << 22;
constexpr std::int64_t kMostTimedElements = 1 << 28;
// 0 stands for the usual size.
constexpr std::array<std::int64_t, 13> kTries{0, 64, 256, 32, 16, 512, 8, 4, 3, 2, 1, 1024, 16000};

bool is_known(const Shape& shape, const Sizes& sizes) {
  SymbolSet symbols;
  collect_symbols(shape, symbols);
  return std::ranges::all_of(symbols, [&](const auto& name) { return sizes.contains(name); });
}

// Checks on sizes that only a run finds do not count.
std::size_t count_failures(const Graph& graph, const Sizes& sizes) {
  std::size_t failures = 0;
  for (const Check& check : graph.checks) {
    if (is_known({check.left, check.right}, sizes) && !check.holds(sizes)) ++failures;
  }
  return failures;
}

bool exceeds(const Shape& shape, const Sizes& sizes, std::int64_t elements) {
  return !is_static(shape) && is_known(shape, sizes) && product(shape).evaluate(sizes) > elements;
}

bool is_too_large(const Graph& graph, const Sizes& sizes) {
  return std::ranges::any_of(graph.inputs, [&](const Port& input) {
    return exceeds(input.value.shape(), sizes, kMostGuessedElements);
  });
}

// It is better not to time some layers than to run out of memory at sizes that nobody asked for.
bool is_too_large_to_time(const Graph& graph, const Sizes& sizes) {
  return std::ranges::any_of(graph.nodes, [&](const auto& node) {
    return std::ranges::any_of(node->outputs, [&](const TensorType& type) {
      return exceeds(type.shape, sizes, kMostTimedElements);
    });
  });
}

}  // namespace

Sizes guess_input_sizes(const Graph& graph, const Sizes& given) {
  Sizes usual;  // 1 for a symbol that only leads shapes.
  for (const Port& input : graph.inputs) {
    const int rank = input.value.rank();
    for (int axis = 0; axis < rank; ++axis) {
      SymbolSet symbols;
      input.value.dim(axis).collect_symbols(symbols);
      const std::int64_t size = axis == 0 ? 1 : rank == 4 ? kUsualImageSide : kUsualLength;
      for (const std::string& name : symbols) {
        if (!given.contains(name)) usual[name] = std::max(usual[name], size);
      }
    }
  }
  Sizes best = given;
  for (const auto& [name, size] : usual) best[name] = 1;
  std::size_t fewest = SIZE_MAX;
  for (const bool changes_leaders : {false, true}) {
    for (const std::int64_t attempt : kTries) {
      if (fewest == 0 || usual.empty()) return best;
      Sizes sizes = given;
      for (const auto& [name, size] : usual) {
        sizes[name] = attempt == 0 || (size == 1 && !changes_leaders) ? size : attempt;
      }
      try {
        const std::size_t failures = 2 * count_failures(graph, sizes) +
                                     (given.empty() && is_too_large(graph, sizes) ? 1 : 0);
        const bool is_guessed = given.empty() || attempt > kUsualImageSide;
        if (failures >= fewest || (is_guessed && is_too_large_to_time(graph, sizes))) continue;
        fewest = failures;
        best = std::move(sizes);
      } catch (const Error& /*overflow*/) {
        continue;
      }
    }
  }
  return best;
}

}  // namespace tinforge
