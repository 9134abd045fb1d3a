#include "accuracy/calibrate.hpp"

#include <algorithm>
#include <cmath>

#include "accuracy/histogram.hpp"
#include "accuracy/smoothing.hpp"
#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "jit/context_core.hpp"
#include "passes/pipeline.hpp"

namespace tinforge {
namespace {

struct Activation {
  /// The probe's outputs that hold it. Products that cannot be told apart have several.
  std::set<std::string> ports;
  std::vector<WeightSummary> matmuls;
  /// It has one channel for all, and no matmuls, if they have unlike numbers of channels.
  ChannelStatistics channels;
  std::vector<float> factors;  ///< One over each channel's divisor.
  float largest = 0;           ///< Of the values times those.
  std::optional<Histogram> histogram;

  void add_product(WeightSummary weights) {
    if (ports.empty()) channels = ChannelStatistics(weights.squares.size());
    matmuls.push_back(std::move(weights));
    if (channels.peaks.size() == matmuls.back().squares.size()) return;
    channels = ChannelStatistics(1);
    matmuls.clear();
  }

  void smooth() {
    for (const float divisor : choose_divisors(channels, matmuls)) {
      largest = std::max(largest, channels.peaks[factors.size()] / divisor);
      factors.push_back(1 / divisor);
    }
  }
};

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
      activation.channels.add(values);
    });
    in_parallel([](Activation& activation) { activation.smooth(); });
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
      Activation& activation = activations_[name];
      // A model that is compiled for each input's value is exposed again at every new one.
      if (activation.channels.rows == 0) activation.add_product(summarize_weights(*node));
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
      in_parallel([&](Activation& activation) {
        for (const std::string& port : activation.ports) {
          if (!outputs.contains(port)) continue;
          const Tensor floats = converted(outputs.at(port), DataType::float32);
          visit(activation, floats.values<float>());
        }
      });
    }
  }

  void in_parallel(const std::function<void(Activation&)>& job) {
    std::vector<Activation*> all;
    for (auto& [name, activation] : activations_) all.push_back(&activation);
    parallel_jobs(std::ssize(all), [&](std::int64_t i) { job(*all[i]); });
  }

  // The scale alone, as TensorRT reads it, suits the tensor as it is.
  static CalibrationTable::Entry entry_for(const Activation& activation, float clip) {
    const float range = std::ranges::max(activation.channels.peaks) * (clip / activation.largest);
    CalibrationTable::Entry entry{range / 127};
    if (activation.factors.size() == 1) return entry;
    for (const float factor : activation.factors) entry.divisors.push_back(clip / factor / range);
    for (const double sum : activation.channels.sums) {
      entry.means.push_back(static_cast<float>(sum / activation.channels.rows));
    }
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
