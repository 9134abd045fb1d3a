// `inspect data` and `data to-input`.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/common/messages.hpp"
#include "cli/verbs/array_text.hpp"
#include "cli/verbs/model_text.hpp"
#include "cli/verbs/verbs.hpp"
#include "formats/tensor_files.hpp"
#include "tools/compare/compare.hpp"
#include "tools/session/data_files.hpp"

namespace tinforge {
namespace {

constexpr int kBins = 10;
constexpr int kLongestBar = 40;

struct InspectDataFlags {
  std::string path;
  bool shows_all_iterations = false;
  bool shows_values = false;
  ArrayLayout layout;
  bool shows_histogram = false;
};

std::string position_text(std::int64_t flat, const Ints& shape) {
  Ints position(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; flat /= shape[axis])
    position[axis] = flat % shape[axis];
  return tuple_text(position);
}

std::string describe_statistics(const Tensor& tensor, const Statistics& found) {
  const std::string ends = fmt::format("min={:.5g} at {}, max={:.5g} at {}", found.min,
                                       position_text(found.min_at, tensor.shape()), found.max,
                                       position_text(found.max_at, tensor.shape()));
  if (found.nans + found.infinities > 0) {
    return fmt::format("{} NaN(s), {} infinite value(s), {}", found.nans, found.infinities, ends);
  }
  const auto [variance, median, p90, p95, p99] = spread_of(tensor, found.mean);
  const std::string text = fmt::format(
      "mean={:.5g}, std-dev={:.5g}, var={:.5g}, median={:.5g}, {}, avg-magnitude={:.5g}",
      found.mean, std::sqrt(variance), variance, median, ends, found.mean_magnitude);
  if (tensor.type() == DataType::boolean) return text;
  return text + fmt::format(", p90={:.5g}, p95={:.5g}, p99={:.5g}", p90, p95, p99);
}

std::string describe_histogram(const Tensor& tensor) {
  if (tensor.type() == DataType::boolean) return "";
  const auto [low, step, counts] = value_histogram(tensor, kBins);
  const std::int64_t most = std::max<std::int64_t>(1, std::ranges::max(counts));
  Words edges;
  std::size_t end_width = 0;
  for (int bin = 0; bin <= kBins; ++bin) {
    edges.push_back(fmt::format("{:.3g}", low + bin * step));
    if (bin > 0) end_width = std::max(end_width, edges.back().size());
  }
  const std::size_t start_width = std::max(end_width, edges[0].size());
  std::string text = fmt::format("---- Histogram ----\n{:{}}|  Num Elems | Visualization",
                                 "Bin Range", start_width + end_width + 5);
  for (int bin = 0; bin < kBins; ++bin) {
    text += fmt::format("\n({:{}}, {:{}}) | {:10} | {}", edges[bin], start_width, edges[bin + 1],
                        end_width, counts[bin], std::string(counts[bin] * kLongestBar / most, '#'));
  }
  return text;
}

std::string describe_iteration(const Iteration& iteration, const InspectDataFlags& flags,
                               int margin) {
  std::string text;
  for (const std::string& name : names_in_order(iteration.outputs, iteration.order)) {
    const Tensor& tensor = iteration.outputs.at(name);
    std::string lines = "\n" + describe_array(name, tensor);
    if (const std::optional<Statistics> found = statistics_of(tensor)) {
      lines += " | Stats: " + describe_statistics(tensor, *found);
      if (flags.shows_histogram) lines += "\n" + indented(describe_histogram(tensor));
    }
    if (flags.shows_values) lines += "\n" + indented(array_text(tensor, flags.layout));
    text += indented(lines, margin);
  }
  return text;
}

int inspect_data(const InspectDataFlags& flags) {
  const SavedData data = load_data_or_tensor(flags.path);
  std::string text =
      data.has_runners
          ? fmt::format("==== Run Results ({} runners) ====\n\n", data.runners.size())
          : fmt::format("==== Data ({} iterations) ====\n", data.runners[0].iterations.size());
  std::size_t width = 0;
  for (const RunnerResults& results : data.runners) width = std::max(width, results.runner.size());
  for (const auto& [runner, iterations] : data.runners) {
    if (data.has_runners)
      text += fmt::format("---- {:{}} ({} iterations) ----\n", runner, width, iterations.size());
    const bool is_numbered = flags.shows_all_iterations && iterations.size() > 1;
    for (std::size_t i = 0; i < iterations.size() && (i == 0 || is_numbered); ++i) {
      text += is_numbered ? fmt::format("\n-- Iteration: {}{}\n", i,
                                        describe_iteration(iterations[i], flags, 4))
                          : describe_iteration(iterations[i], flags, 0);
    }
    text += "\n";
  }
  print_result(text.substr(0, text.find_last_not_of(" \n") + 1));
  return 0;
}

struct MergeFlags {
  Words paths;
  std::string output;
};

int merge_to_inputs(const MergeFlags& flags) {
  if (flags.output.empty()) fail<UsageError>("give the file to write with -o");
  std::vector<Iteration> merged;
  for (const std::string& path : flags.paths) {
    const SavedData data = load_data_or_tensor(path);
    if (data.runners.size() > 1)
      log(LogLevel::warning, "'{}' has several runners; the last with each output counts", path);
    for (const auto& [runner, iterations] : data.runners) {
      if (!merged.empty() && merged.size() != iterations.size()) {
        log(LogLevel::warning, "'{}' has {} iterations, and those before it {}", path,
            iterations.size(), merged.size());
      }
      merged.resize(std::max(merged.size(), iterations.size()));
      for (std::size_t i = 0; i < iterations.size(); ++i) {
        for (const std::string& name : names_in_order(iterations[i].outputs, iterations[i].order)) {
          merged[i].outputs[name] = iterations[i].outputs.at(name);
          merged[i].order.push_back(name);
        }
      }
    }
  }
  save_data(flags.output, {false, {{"", merged}}});
  print_result(fmt::format("Saved {} iteration(s) of inputs to {}", merged.size(), flags.output));
  return 0;
}

}  // namespace

void add_data(Command root) {
  const auto inspecting = std::make_shared<InspectDataFlags>();
  Command inspect = inspect_verbs(root).verb("data", "Show saved inputs or outputs",
                                             [inspecting] { return inspect_data(*inspecting); });
  inspect.positional("FILE", inspecting->path,
                     "Polygraphy's JSON, .npz, .npy, .safetensors or .pb");
  inspect.flag("-a,--all", inspecting->shows_all_iterations, "Every iteration, not only the first");
  inspect.flag("-s,--show-values", inspecting->shows_values,
               "The values; of a large array, its ends");
  inspect.flag("--histogram", inspecting->shows_histogram, "How the finite values are spread");
  inspect.option("-n,--num-items", "N", "How many values at each end; -1 shows all [3]",
                 [inspecting](const std::string& text) {
                   inspecting->layout.at_each_end = parse_integer(text, -1);
                 });
  inspect.option("--line-width", "N", "Where rows of values break; -1 is nowhere [75]",
                 [inspecting](const std::string& text) {
                   inspecting->layout.line_width = parse_integer(text, -1);
                 });

  const auto merging = std::make_shared<MergeFlags>();
  Command merge =
      root.family("data", "Turn saved data into other data")
          .verb("to-input", "Merge saved inputs and outputs into inputs, iteration by iteration",
                [merging] { return merge_to_inputs(*merging); });
  merge.positionals("FILE", merging->paths, "Later files replace arrays of the same name");
  merge.output("-o,--output", "FILE", "The file to write, which may be one of those",
               merging->output, "FILE");
}

}  // namespace tinforge
