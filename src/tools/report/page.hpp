#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tinforge/results.hpp"
#include "tools/bench/bench.hpp"
#include "tools/locate/layer_errors.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// One self-contained HTML page. A part that has no data is left out.
class ReportPage {
 public:
  explicit ReportPage(std::string title) : title_(std::move(title)) {}

  void add_fact(std::string label, std::string text);
  void add_engine(const EngineCore& engine);
  /// Its layers must have been profiled.
  void add_timing(BenchResult timing);
  /// Times the engine briefly.
  void measure_timing(const std::shared_ptr<EngineCore>& engine, const TensorMap& inputs,
                      std::optional<int> profile = std::nullopt);
  void add_errors(std::vector<LayerError> layers, std::optional<int> culprit);
  /// `label` says which runners and iteration the verdicts are of.
  void add_verdicts(const std::string& label, const std::vector<OutputVerdict>& verdicts,
                    const TensorMap& candidate, const TensorMap& reference);

  /// Throws FileError.
  void save(const std::string& path) const;

 private:
  struct Output {
    std::string label;
    OutputVerdict verdict;
    std::vector<std::int64_t> histogram;
  };

  std::string title_;
  std::vector<std::pair<std::string, std::string>> facts_;
  BenchResult timing_;
  std::vector<LayerError> errors_;
  std::optional<int> culprit_;
  std::vector<Output> outputs_;
};

}  // namespace tinforge

#pragma GCC visibility pop
