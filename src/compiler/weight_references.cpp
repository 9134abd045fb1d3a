// Most constants still lie where the model has them. The importer copies those that are misaligned
// or packed, and these are found by their content.
#include "compiler/weight_references.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <ranges>
#include <utility>

#include "base/bytes.hpp"
#include "base/data_type.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/mapped_file.hpp"
#include "base/parallel.hpp"

namespace tinforge {
namespace {

// An engine keeps its executables in memory, and the cache has a cap.
constexpr std::size_t kMostBytesHeld = 32 << 20;
constexpr std::size_t kFewestBytesReferred = 1024;

Tensor packed_to(const Tensor& elements, std::int64_t bits) {
  Tensor packed(DataType::uint8, {ceil_div(elements.size() * bits, 8)});
  const auto source = elements.values<std::uint8_t>();
  const auto target = packed.values<std::uint8_t>();
  for (std::size_t i = 0; i < source.size(); ++i)
    target[i * bits / 8] |= source[i] << (i * bits % 8);
  return packed;
}

class WeightFinder {
 public:
  explicit WeightFinder(std::span<const Tensor> weights) : weights_(weights) {
    for (int i = 0; i < std::ssize(weights); ++i) {
      by_address_.try_emplace(weights[i].data(), i);
      unsampled_by_size_[weights[i].bytes()].push_back(i);
    }
  }

  std::optional<WeightReference> find(const Tensor& value) {
    if (value.bytes() < kFewestBytesReferred) return std::nullopt;
    const std::int64_t own_bits = 8 * width_of(value.type());
    const auto same = by_address_.find(value.data());
    if (same != by_address_.end() && value.bytes() <= weights_[same->second].bytes())
      return WeightReference{same->second, own_bits};
    if (const auto weight = find_bytes(bytes_of(value))) return WeightReference{*weight, own_bits};
    const std::int64_t bits = bits_of(value.type());
    const auto weight = bits < 8 ? find_bytes(bytes_of(packed_to(value, bits))) : std::nullopt;
    return weight ? std::optional(WeightReference{*weight, bits}) : std::nullopt;
  }

 private:
  std::optional<int> find_bytes(std::string_view bytes) {
    for (const int weight : alike(bytes) | std::views::take(kMostAlikeCompared)) {
      const std::string_view own = bytes_of(weights_[weight]);
      const bool is_equal = own == bytes;
      release_mapped_pages(own.data(), own.size());
      if (is_equal) return weight;
    }
    return std::nullopt;
  }

  const std::vector<int>& alike(std::string_view bytes) {
    const std::scoped_lock lock(mutex_);
    for (const int weight : std::exchange(unsampled_by_size_[bytes.size()], {})) {
      by_samples_[hash_of_samples(bytes_of(weights_[weight]))].push_back(weight);
      release_mapped_pages(weights_[weight].data(), bytes.size());
    }
    return by_samples_[hash_of_samples(bytes)];
  }

  std::span<const Tensor> weights_;
  std::map<const void*, int> by_address_;
  std::mutex mutex_;
  std::map<std::size_t, std::vector<int>> unsampled_by_size_;
  std::map<std::uint64_t, std::vector<int>> by_samples_;
};

// Returns the bytes that the recipe still holds.
std::size_t refer(Buffer& buffer, WeightFinder& finder) {
  const auto recipe = std::make_shared<Recipe>(recipe_of(buffer.constant()));
  std::size_t held = 0;
  for (Recipe::Step& step : recipe->steps) {
    auto* constant = std::get_if<op::Constant>(&step.op);
    if (constant == nullptr) continue;
    step.reference = finder.find(constant->value);
    if (step.reference) *constant = {};
    held += constant->value.bytes();
  }
  buffer.recipe = recipe;
  return held;
}

}  // namespace

bool refer_to_weights(std::vector<Executable::Routine>& routines, std::span<const Tensor> weights) {
  std::vector<Buffer*> constants;
  bool has_external = false;
  for (auto& [graph, steps] : routines) {
    const std::vector<int> readers = count_readers(graph);
    for (std::size_t i = 0; i < readers.size(); ++i) {
      Buffer& buffer = graph.buffers[i];
      if (readers[i] == 0) buffer = {buffer.kind, buffer.type};
      if (readers[i] > 0 && buffer.kind == Buffer::Kind::constant) constants.push_back(&buffer);
    }
    for (const Layer& layer : graph.layers) has_external |= layer.as<op::External>() != nullptr;
  }
  if (!has_external) {
    WeightFinder finder(weights);
    std::atomic<std::size_t> held = 0;
    parallel_jobs(std::ssize(constants),
                  [&](std::int64_t i) { held += refer(*constants[i], finder); });
    if (held <= kMostBytesHeld) return true;
    log(LogLevel::debug, "no executable is stored: it would hold {} bytes", held.load());
  }
  drop_recipes(routines);
  return false;
}

void drop_recipes(std::vector<Executable::Routine>& routines) {
  for (Executable::Routine& routine : routines) {
    for (Buffer& buffer : routine.graph.buffers) buffer.recipe.reset();
  }
}

}  // namespace tinforge
