#include "tools/report/page.hpp"

#include <cmath>
#include <unordered_map>

#include "base/atomic_file.hpp"
#include "formats/json.hpp"
#include "tools/compare/compare.hpp"

namespace tinforge {
namespace {

constexpr std::string_view kTemplate =
#include "report_page.inc"
    ;
constexpr std::string_view kDataMark = "REPORT_DATA";
constexpr int kMostLatencies = 2000;
constexpr double kBriefSeconds = 0.3;

// JSON has no infinity, and the page shows this as one.
double finite(double error) { return std::isfinite(error) ? error : 1e300; }

Json describe_layers(const std::vector<LayerError>& errors, const std::vector<LayerTime>& times) {
  Json layers = Json::array();
  std::unordered_map<std::string, std::size_t> by_name;
  const auto add = [&](const auto& layer) -> Json& {
    by_name.try_emplace(layer.name, layers.size());
    return layers.emplace_back(Json{{"summary", layer.summary},
                                    {"sources", layer.sources},
                                    {"tactic", layer.tactic},
                                    {"precision", name_of(layer.precision)}});
  };
  for (const LayerError& layer : errors) {
    Json& row = add(layer);
    if (!layer.is_measured()) continue;
    row.update({{"own", finite(layer.own)},
                {"total", finite(layer.total)},
                {"bad", layer.is_bad()},
                {"histogram", layer.histogram}});
  }
  for (const LayerTime& layer : times) {
    const bool is_known = !errors.empty() && by_name.contains(layer.name);
    Json& row = is_known ? layers[by_name.at(layer.name)] : add(layer);
    row.update({{"seconds", layer.seconds}, {"output", layer.output}});
  }
  return layers;
}

// Evenly spaced ranks keep the distribution, and its ends.
Json describe_latencies(const BenchResult& timing) {
  const int count = static_cast<int>(std::min<std::size_t>(kMostLatencies, timing.seconds.size()));
  Json latencies = Json::array();
  for (int i = 0; i < count; ++i)
    latencies.push_back(timing.percentile(i / std::max(count - 1.0, 1.0)));
  return latencies;
}

}  // namespace

void ReportPage::add_fact(std::string label, std::string text) {
  facts_.emplace_back(std::move(label), std::move(text));
}

void ReportPage::add_engine(const EngineCore& engine) {
  const EngineInfo info = engine.info();
  const Quantization quantization = engine.settings().quantization;
  add_fact("Device", fmt::format("{} ({})", info.device, info.device_description));
  add_fact(
      "Engine",
      fmt::format(
          "{} nodes in {} layers, {}{}", info.nodes, info.layers, name_of(info.precision),
          quantization == Quantization::none ? "" : fmt::format(" and {}", name_of(quantization))));
}

void ReportPage::add_timing(BenchResult timing) { timing_ = std::move(timing); }

void ReportPage::measure_timing(const std::shared_ptr<EngineCore>& engine, const TensorMap& inputs,
                                std::optional<int> profile) {
  add_timing(bench(engine, inputs,
                   {.warm_up_seconds = 0,
                    .seconds = kBriefSeconds,
                    .profile = profile,
                    .profiles_layers = true}));
}

void ReportPage::add_errors(std::vector<LayerError> layers, std::optional<int> culprit) {
  errors_ = std::move(layers);
  culprit_ = culprit;
}

void ReportPage::add_verdicts(const std::string& label, const std::vector<OutputVerdict>& verdicts,
                              const TensorMap& candidate, const TensorMap& reference) {
  for (const OutputVerdict& verdict : verdicts) {
    Output& output = outputs_.emplace_back(label, verdict);
    const auto a = candidate.find(verdict.output);
    const auto b = reference.find(verdict.reference);
    if (a != candidate.end() && b != reference.end() && a->second.shape() == b->second.shape()) {
      output.histogram = error_histogram(a->second, b->second);
    }
  }
}

void ReportPage::save(const std::string& path) const {
  Json data = {{"title", title_},
               {"facts", Json::array()},
               {"culprit", culprit_.value_or(-1)},
               {"layers", describe_layers(errors_, timing_.layers)},
               {"latencies", describe_latencies(timing_)},
               {"runs", timing_.seconds.size()},
               {"outputs", Json::array()}};
  for (const auto& [label, text] : facts_) data["facts"].push_back(Json::array({label, text}));
  for (const auto& [label, verdict, histogram] : outputs_) {
    data["outputs"].push_back({{"label", label},
                               {"name", verdict.output},
                               {"passed", verdict.passed},
                               {"detail", verdict.detail},
                               {"histogram", histogram}});
  }
  // With no '<' in it, no name can end the element that holds the data.
  std::string text;
  for (const char letter : to_text(data))
    text += letter == '<' ? "\\u003c" : std::string(1, letter);
  const std::size_t mark = kTemplate.find(kDataMark);
  AtomicFile file(path);
  file.write(kTemplate.substr(0, mark));
  file.write(text);
  file.write(kTemplate.substr(mark + kDataMark.size()));
  file.commit();
}

}  // namespace tinforge
