#include "tools/locate/layer_errors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/convert.hpp"
#include "jit/context_core.hpp"
#include "tools/compare/compare.hpp"
#include "tools/locate/counterpart.hpp"
#include "tools/locate/layer_map.hpp"
#include "tools/session/runners.hpp"

namespace tinforge {
namespace {

// An output this near to a tensor is taken to be that tensor.
constexpr double kPlainlySame = 0.02;
// Each costs one run of the engine.
constexpr int kMostGuessesTried = 32;
constexpr double kLeastGain = 0.1;

double limit_for(DataType precision, double engine_limit) {
  if (precision == DataType::bfloat16) return std::max(engine_limit, 1e-1);
  return size_of(precision) <= 2 ? std::max(engine_limit, 3e-2) : engine_limit;
}

struct Sighting {
  std::optional<Counterpart> match;
  /// What the output should be, if it is far from that. It is then either wrong, or a value that
  /// only the engine has, such as a partial sum.
  std::optional<Counterpart> guess;

  double error() const { return match ? match->error : guess ? guess->error : 0; }
};
using Sightings = std::vector<Sighting>;

class Measurer {
 public:
  Measurer(const std::shared_ptr<EngineCore>& engine, const edit::Model& model,
           const TensorMap& inputs, const TensorMap& reference, std::optional<double> limit,
           const Progress& progress)
      : context_(engine, std::nullopt),
        executor_(context_.executor_for(inputs)),
        inputs_(order_inputs(engine->declared().inputs, inputs)),
        reference_(reference),
        progress_(progress),
        map_(executor_.plan(), model.graph, reference) {
    for (LayerError& layer : map_.layers) {
      layer.limit = limit.value_or(limit_for(layer.precision, error_limit(*engine)));
    }
  }

  std::vector<LayerError> run() {
    const Sightings sightings = identify();
    const auto expected_of = [&](int index, const Tensor& found) -> const Tensor* {
      const std::optional<Counterpart>& match = sightings[index].match;
      return match && match->expected.size() == found.size() ? &match->expected : nullptr;
    };
    observe([&](int index, const Tensor& found) {
      const Tensor* expected = expected_of(index, found);
      if (expected == nullptr) return expected;
      LayerError& layer = map_.layers[index];
      layer.tensors = sightings[index].match->tensors;
      layer.own = Difference(found, *expected).error();
      layer.total = INFINITY;
      layer.histogram = error_histogram(found, *expected);
      return expected;
    });
    observe([&](int index, const Tensor& found) {
      LayerError& layer = map_.layers[index];
      const Statistics values = statistics_of(found).value_or(Statistics());
      std::tie(layer.nans, layer.infinities) = std::pair(values.nans, values.infinities);
      if (const Tensor* expected = expected_of(index, found)) {
        layer.total = Difference(found, *expected).error();
      }
      return nullptr;
    });
    return std::move(map_.layers);
  }

 private:
  // Runs the engine. `visit` gets each whole output, and may return values to put in its place.
  void observe(const std::function<const Tensor*(int layer, const Tensor& found)>& visit) {
    Queue& queue = executor_.queue();
    const std::string stage = fmt::format("measuring, pass {}", ++passes_);
    executor_.set_observer([&](const Plan& plan, int layer, const DeviceTensor& output,
                               const std::function<void()>& launch) {
      if (&plan == &executor_.plan()) progress_(stage, layer, std::ssize(plan.steps));
      launch();
      const Operand& operand = plan.graph.layers[layer].outputs[0];
      if (&plan != &executor_.plan() || !map_.candidates[layer].is_last_writer) return;
      Tensor found = uninitialised_tensor(operand.dtype, output.shape);
      if (!operand.is_dense() || found.size() == 0) return;
      queue.copy(found.data(), output.data, found.bytes());
      queue.synchronize();
      const Tensor* right = visit(layer, found);
      if (right == nullptr) return;
      const Tensor stored =
          right->type() == found.type() ? *right : converted(*right, found.type());
      queue.copy(output.data, stored.data(), stored.bytes());
      queue.synchronize();
    });
    try {
      executor_.run(inputs_);
    } catch (const InputError&) {
      // Wrong values may be bad indices, and the layers before them have been seen.
    }
    executor_.set_observer({});
  }

  Sighting look_at(int layer, const Tensor& found) const {
    const LayerCandidates& candidates = map_.candidates[layer];
    const double limit = map_.layers[layer].limit;
    const double near = std::max(kPlainlySame, limit);
    const auto output = reference_.find(candidates.output);
    if (output != reference_.end() && output->second.size() == found.size()) {
      const Tensor expected = output->second.reshaped(found.shape());
      return {Counterpart{{output->first}, expected, Difference(found, expected).error()}};
    }
    std::optional<Counterpart> leaving = nearest_tensor(found, candidates.leaving, reference_);
    if (!leaving) leaving = nearest_columns(found, candidates.leaving, reference_);
    if (leaving && leaving->error <= limit) return {leaving};
    std::optional<Counterpart> inner = nearest_tensor(found, candidates.inner, reference_);
    if (!inner && !leaving) inner = nearest_columns(found, candidates.inner, reference_);
    if (inner && inner->error <= near && (!leaving || inner->error < leaving->error)) {
      return {inner, leaving};
    }
    if (leaving && leaving->error <= near) return {leaving};
    return {std::nullopt, leaving ? leaving : inner};
  }

  Sightings sight_all() {
    Sightings sightings(map_.layers.size());
    observe([&](int layer, const Tensor& found) {
      Sighting& sighting = sightings[layer];
      const auto settled = settled_.find(layer);
      if (settled != settled_.end() && settled->second.expected.size() == found.size()) {
        sighting.match = settled->second;
        sighting.match->error = Difference(found, settled->second.expected).error();
      } else {
        sighting = look_at(layer, found);
      }
      return sighting.match ? &sighting.match->expected : nullptr;
    });
    return sightings;
  }

  // The first layer with an untried guess whose readers go wrong.
  std::optional<int> next_suspect(const Sightings& sightings, const std::set<int>& tried) const {
    std::vector<bool> feeds_trouble(sightings.size());
    std::optional<int> suspect;
    for (int i = static_cast<int>(sightings.size()) - 1; i >= 0; --i) {
      const Sighting& sighting = sightings[i];
      if (sighting.guess && feeds_trouble[i] && !tried.contains(i)) suspect = i;
      const bool is_troubled =
          sighting.match ? sighting.error() > map_.layers[i].limit : feeds_trouble[i];
      if (!is_troubled) continue;
      for (const int feeder : map_.layers[i].feeders) feeds_trouble[feeder] = true;
    }
    return suspect;
  }

  double wrongness_after(int layer, const Sightings& sightings) const {
    double sum = 0;
    for (std::size_t i = layer + 1; i < sightings.size(); ++i) {
      sum += std::log(std::max(std::min(sightings[i].error(), 1e30), map_.layers[i].limit) + 1e-30);
    }
    return sum;
  }

  // A guess is right if putting it in the output's place helps the layers that follow.
  Sightings identify() {
    Sightings sightings = sight_all();
    std::set<int> tried;
    while (tried.size() < kMostGuessesTried) {
      const std::optional<int> suspect = next_suspect(sightings, tried);
      if (!suspect) break;
      tried.insert(*suspect);
      const Counterpart& guess = settled_[*suspect] = *sightings[*suspect].guess;
      Sightings trial = sight_all();
      const double gain = wrongness_after(*suspect, sightings) - wrongness_after(*suspect, trial);
      // Where the right value overflows the buffer's type, nothing helps.
      const bool has_overflowed = std::isinf(guess.error) && !sightings[*suspect].match;
      if (gain > kLeastGain || (has_overflowed && gain > -kLeastGain)) {
        sightings = std::move(trial);
      } else {
        settled_.erase(*suspect);
      }
    }
    return sightings;
  }

  ContextCore context_;
  Executor& executor_;
  std::vector<Tensor> inputs_;
  const TensorMap& reference_;
  const Progress& progress_;
  int passes_ = 0;
  LayerMap map_;
  std::map<int, Counterpart> settled_;
};

}  // namespace

std::vector<LayerError> measure_layers(const std::shared_ptr<EngineCore>& engine,
                                       const edit::Model& model, const TensorMap& inputs,
                                       const TensorMap& reference, std::optional<double> limit,
                                       const Progress& progress) {
  return Measurer(engine, model, inputs, reference, limit, progress).run();
}

}  // namespace tinforge
