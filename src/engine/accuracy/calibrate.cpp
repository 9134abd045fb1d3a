#include "engine/accuracy/calibrate.hpp"

#include <algorithm>
#include <cmath>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "engine/accuracy/histogram.hpp"
#include "engine/context_core.hpp"
#include "passes/pipeline.hpp"
#include "passes/precision/quantize.hpp"

namespace tinforge {
namespace {

// A channel that the samples hardly used still gets this share of the most useful one's range.
constexpr float kLeastChannelShare = 0.02F;
constexpr float kLeastWeightShare = 1e-6F;

struct Activation {
  /// The probe's outputs that hold it. Products that cannot be told apart have several.
  std::set<std::string> ports;
  std::vector<float> weights;  ///< The largest that each channel meets.
  std::vector<float> peaks;    ///< Each channel's largest magnitude.
  std::vector<float> factors;  ///< One over each channel's divisor.
  float largest = 0;           ///< Of the values times those.
  std::optional<Histogram> histogram;
};

void raise_to(std::vector<float>& largest, std::span<const float> values) {
  for (std::size_t row = 0; row < values.size(); row += largest.size()) {
    for (std::size_t i = 0; i < largest.size(); ++i) {
      // A NaN counts as infinite.
      const float size = std::abs(values[row + i]);
      largest[i] = size <= largest[i] ? largest[i] : size > 0 ? size : HUGE_VALF;
    }
  }
}

// As SmoothQuant does: a channel's activations and its weights get equal shares of their product,
// so neither an outlier nor a tensor joined from unlike parts sets the scale of the others.
void smooth(Activation& activation) {
  std::vector<float>& weights = activation.weights;
  const float least_weight = std::max(std::ranges::max(weights) * kLeastWeightShare, 1e-30F);
  std::vector<float> shares;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    weights[i] = std::max(weights[i], least_weight);
    shares.push_back(std::sqrt(activation.peaks[i]) * std::sqrt(weights[i]));
  }
  activation.largest = std::ranges::max(shares);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const float share = std::max(shares[i], activation.largest * kLeastChannelShare);
    activation.factors.push_back(weights[i] / share);
  }
}

class Calibrator {
 public:
  Calibrator(const Workbench& bench, const ModelNames& names, const Samples& samples)
      : bench_(bench),
        names_(names),
        samples_(samples),
        context_(bench.in_float32(samples.shapes_of(0), [this](Graph& graph) { expose(graph); }),
                 std::nullopt) {}

  CalibrationTable run(CalibrationMethod method, double percentile) {
    each_value("calibrating", [](Activation& activation, std::span<const float> values) {
      raise_to(activation.peaks, values);
    });
    for (auto& [name, activation] : activations_) smooth(activation);
    std::erase_if(activations_, [](const auto& entry) {
      const auto is_usable = [](float x) { return std::isnormal(x); };
      return !is_usable(entry.second.largest) ||
             !std::ranges::all_of(entry.second.factors, is_usable);
    });
    if (method != CalibrationMethod::min_max) {
      for (auto& [name, activation] : activations_)
        activation.histogram.emplace(activation.largest);
      each_value("choosing ranges", [](Activation& activation, std::span<const float> values) {
        activation.histogram->add(values, activation.factors);
      });
    }
    CalibrationTable table{method == CalibrationMethod::entropy ? "EntropyCalibration2"
                                                                : "MinMaxCalibration"};
    for (const auto& [name, activation] : activations_) {
      const auto& histogram = activation.histogram;
      table.entries[name] = entry_for(activation, !histogram ? activation.largest
                                                  : method == CalibrationMethod::entropy
                                                      ? histogram->least_divergent()
                                                      : histogram->percentile(percentile));
    }
    return table;
  }

 private:
  // The operands are those of the graph that the quantising pass will see.
  void expose(Graph& graph) {
    graph = canonicalize(graph, {bench_.host->capabilities()});
    std::map<std::pair<std::string, const Node*>, std::string> ports;
    for (const Node* node : quantizable_nodes(graph)) {
      const std::optional<std::string> source = names_.first_node(node->sources);
      if (!source) continue;
      const std::string name = names_.operand_of(*source);
      const std::vector<float> weights = largest_weights(*node);
      Activation& activation = activations_[name];
      if (activation.weights.empty())
        activation.weights = activation.peaks = std::vector<float>(weights.size());
      if (activation.weights.size() != weights.size()) activation.weights = activation.peaks = {0};
      raise_to(activation.weights, weights);
      const auto [port, is_new] = ports.try_emplace(
          {name, &node->inputs[0].node()}, fmt::format("\n{} {}", graph.outputs.size(), name));
      if (is_new) graph.outputs.push_back({port->second, node->inputs[0]});
      activation.ports.insert(port->second);
    }
  }

  void each_value(std::string_view stage,
                  const std::function<void(Activation&, std::span<const float>)>& visit) {
    for (std::size_t index = 0; index < samples_.size(); ++index) {
      bench_.report(stage, index, samples_.size());
      TensorMap outputs;
      try {
        outputs = context_.run(samples_.at(index));
      } catch (const InputError& error) {
        fail<InputError>("the calibration data, sample {}: {}", index + 1, error.what());
      }
      std::vector<Activation*> all;
      for (auto& [name, activation] : activations_) all.push_back(&activation);
      parallel_jobs(std::ssize(all), [&](std::int64_t i) {
        for (const std::string& port : all[i]->ports) {
          if (!outputs.contains(port)) continue;
          const Tensor floats = converted(outputs.at(port), DataType::float32);
          visit(*all[i], floats.values<float>());
        }
      });
    }
  }

  // The scale alone, as TensorRT reads it, suits the tensor as it is.
  static CalibrationTable::Entry entry_for(const Activation& activation, float clip) {
    const float range = std::ranges::max(activation.peaks) * (clip / activation.largest);
    CalibrationTable::Entry entry{range / 127};
    if (activation.factors.size() == 1) return entry;
    for (const float factor : activation.factors) entry.divisors.push_back(clip / factor / range);
    return entry;
  }

  const Workbench& bench_;
  const ModelNames& names_;
  const Samples& samples_;
  std::map<std::string, Activation> activations_;
  ContextCore context_;
};

}  // namespace

CalibrationTable calibrate(const Workbench& bench, const ModelNames& names, const Samples& samples,
                           CalibrationMethod method, double percentile) {
  return Calibrator(bench, names, samples).run(method, percentile);
}

}  // namespace tinforge
