// Outputs, bindings and debug tensors, printed or saved.
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>

#include "base/bytes.hpp"
#include "base/convert.hpp"
#include "base/targets.hpp"
#include "cli/trtexec/console.hpp"
#include "cli/trtexec/report.hpp"
#include "cli/trtexec/values.hpp"
#include "formats/npy.hpp"
#include "tools/debug/debug_tensors.hpp"

namespace tinforge::trtexec {
namespace {

constexpr std::size_t kLongestStem = 150;

// As Python's json module reads them.
std::string number_text(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return fmt::format("{:g}", value);
}

// Types that no kernel computes in are shown as their bits.
std::string values_text(const Tensor& tensor, std::string_view separator) {
  const auto joined = [&](const auto& values) {
    return fmt::to_string(fmt::join(values, separator));
  };
  if (is_opaque(tensor.type())) return joined(tensor.values<std::uint8_t>());
  if (tensor.type() == DataType::uint64) return joined(tensor.values<std::uint64_t>());
  if (!is_float(tensor.type())) return joined(to_vector<std::int64_t>(tensor));
  std::string text;
  for (const double value : to_vector<double>(tensor)) {
    text.append(text.empty() ? "" : separator).append(number_text(value));
  }
  return text;
}

// A name from a model must not lead to another folder.
std::string file_stem(std::string name) {
  name.resize(std::min(name.size(), kLongestStem));
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '-'; }, '_');
  return name;
}

void dump_bindings(const Options& options, const TensorMap& tensors, std::string_view role) {
  std::set<std::string> stems;
  for (const auto& [name, tensor] : tensors) {
    std::string stem = file_stem(name);
    while (!stems.insert(stem).second) stem += '_';
    std::string path = fmt::format("{}.{}.", stem, role);
    for (const std::int64_t size : tensor.shape()) path += fmt::format("{}.", size);
    path += type_name(tensor.type()) + ".raw";
    write_file(options.output_named(path, "--dumpRawBindingsToFile"), bytes_of(tensor));
  }
}

std::string summary_of(const std::string& name, const Tensor& tensor) {
  std::vector<double> values =
      is_opaque(tensor.type()) ? std::vector<double>() : to_vector<double>(tensor);
  const std::size_t non_finite =
      std::erase_if(values, [](double value) { return !std::isfinite(value); });
  std::string statistics;
  if (!values.empty()) {
    const auto [least, greatest] = std::ranges::minmax(values);
    statistics = fmt::format(R"(, "min": {:g}, "max": {:g}, "mean": {:g})", least, greatest,
                             std::reduce(values.begin(), values.end()) / values.size());
  }
  return fmt::format(R"({{"name": {}, "shape": {}, "type": "{}", "non_finite": {}{}}})",
                     json_string(name), to_string(tensor.shape()), type_name(tensor.type()),
                     non_finite, statistics);
}

void save_marked(const Options& options, const std::vector<std::string>& names,
                 const TensorMap& tensors) {
  const auto wants = [&](const char* format) { return options.debug_formats.contains(format); };
  const auto save = [&](const std::string& name, std::string_view content) {
    write_file(options.output_named(name, "--saveAllDebugTensors"), content);
  };
  std::vector<std::string> summaries;
  for (const std::string& name : names) {
    const Tensor& tensor = tensors.at(name);
    const std::string stem = fmt::format("{:04}_{}", summaries.size(), file_stem(name));
    summaries.push_back(summary_of(name, tensor));
    if (wants("raw")) save(stem + ".raw", bytes_of(tensor));
    if (wants("string")) save(stem + ".str", values_text(tensor, " ") + "\n");
    if (!wants("numpy")) continue;
    const bool is_foreign = tensor.type() == DataType::bfloat16;
    const Tensor array = is_foreign ? converted(tensor, DataType::float32) : tensor;
    save(stem + ".npy", npy_header(array).append(bytes_of(array)));
  }
  if (!wants("summary")) return;
  save("tensor_summary.json",
       fmt::format("{{\"tensors\": [\n  {}\n]}}\n", fmt::join(summaries, ",\n  ")));
}

}  // namespace

void report_tensors(const Options& options, const EngineCore& engine, const TensorMap& inputs,
                    const TensorMap& outputs) {
  if (options.has("dumpOutput")) info("Output Tensors:");
  std::vector<std::string> entries;
  for (const OnnxSignature::Port& port : engine.declared().outputs) {
    const Tensor& tensor = outputs.at(port.name);
    const std::string sizes = fmt::to_string(fmt::join(tensor.shape(), "x"));
    if (options.has("dumpOutput")) info("{}: ({})\n{}", port.name, sizes, values_text(tensor, " "));
    if (options.export_output.empty()) continue;
    entries.push_back(fmt::format(R"({{"name": {}, "dimensions": "{}", "values": [{}]}})",
                                  json_string(port.name), sizes, values_text(tensor, ", ")));
  }
  if (!options.export_output.empty()) {
    write_file(options.export_output, fmt::format("[\n  {}\n]\n", fmt::join(entries, ",\n  ")));
  }
  if (!options.has("dumpRawBindingsToFile")) return;
  dump_bindings(options, inputs, "input");
  dump_bindings(options, outputs, "output");
}

void save_debug_tensors(const Options& options, const std::shared_ptr<EngineCore>& engine,
                        const TensorMap& inputs) {
  if (options.debug_files.empty() && options.debug_formats.empty()) return;
  std::vector<std::string> marked = options.debug_marks;
  if (!options.debug_formats.empty() &&
      (marked.empty() || options.has("markUnfusedTensorsAsDebugTensors"))) {
    for (const std::string& name : unfused_tensors(engine, inputs, options.bench.profile)) {
      if (std::ranges::count(options.debug_marks, name) == 0) marked.push_back(name);
    }
  }
  std::vector<std::string> wanted = marked;
  for (const auto& [name, path] : options.debug_files) wanted.push_back(name);
  const TensorMap tensors =
      debug_tensors(*engine, options.engine, wanted, inputs, options.bench.profile);
  for (const auto& [name, path] : options.debug_files) write_file(path, bytes_of(tensors.at(name)));
  save_marked(options, marked, tensors);
}

}  // namespace tinforge::trtexec
