#include "tools.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "tinforge/results.hpp"
#include "tinforge/tools.hpp"

namespace tinforge::python {
namespace {

// A dictionary's items, which keep its order.
using Items = std::vector<std::pair<std::string, Tensor>>;
using Results = std::vector<std::pair<std::string, std::vector<Items>>>;
template <class Value>
using ByName = std::map<std::string, Value>;

Iteration to_iteration(const Items& items) {
  Iteration iteration;
  for (const auto& [name, tensor] : items)
    iteration.outputs[iteration.order.emplace_back(name)] = tensor;
  return iteration;
}

Items to_items(Iteration iteration) {
  Items items;
  for (const std::string& name : iteration.order) {
    if (auto entry = iteration.outputs.extract(name)) items.emplace_back(name, entry.mapped());
  }
  items.insert(items.end(), iteration.outputs.begin(), iteration.outputs.end());
  return items;
}

Results read_results(const std::string& path) {
  Results results;
  for (const RunnerResults& runner : load_outputs(path)) {
    std::vector<Items>& iterations = results.emplace_back(runner.runner, 0).second;
    for (const Iteration& iteration : runner.iterations) iterations.push_back(to_items(iteration));
  }
  return results;
}

void write_results(const std::string& path, const Results& results) {
  std::vector<RunnerResults> runners;
  for (const auto& [name, iterations] : results) {
    RunnerResults& runner = runners.emplace_back(name);
    for (const Items& items : iterations) runner.iterations.push_back(to_iteration(items));
  }
  save_outputs(path, runners);
}

// Enumerators arrive as their positions.
auto judge(const Items& candidate, const Items& reference, int rule, const ByName<double>& atol,
           const ByName<double>& rtol, const ByName<int>& statistic, const ByName<double>& quantile,
           const ByName<std::int64_t>& index_tolerance,
           const ByName<std::pair<std::int64_t, int>>& top, double max_error, bool checks_shapes,
           bool infinities_equal) {
  CompareOptions options{static_cast<CompareRule>(rule),
                         atol,
                         rtol,
                         {},
                         quantile,
                         index_tolerance,
                         {},
                         max_error,
                         checks_shapes,
                         infinities_equal};
  for (const auto& [name, one] : statistic)
    options.statistic[name] = static_cast<ErrorStatistic>(one);
  for (const auto& [name, one] : top) options.top[name] = {one.first, one.second};
  std::vector<std::tuple<std::string, std::string, bool, std::string, double, double>> verdicts;
  for (const OutputVerdict& one :
       compare(to_iteration(candidate), to_iteration(reference), options)) {
    verdicts.emplace_back(one.output, one.reference, one.passed, one.detail, one.max_absolute_error,
                          one.relative_l2_error);
  }
  return verdicts;
}

auto inputs_for(const std::string& path, const std::vector<std::string>& files,
                const std::string& script, const ShapeMap& shapes,
                const ByName<std::pair<double, double>>& ranges, std::uint32_t seed, int iterations,
                bool like_polygraphy, const std::vector<std::string>& plugins) {
  return make_inputs(path,
                     {files, script, shapes, ranges, seed, iterations, like_polygraphy, plugins});
}

auto time_runs(const Engine& engine, const TensorMap& inputs, int iterations, double seconds,
               bool profiles_layers) {
  const Benchmark found = benchmark(engine, inputs, {iterations, seconds, profiles_layers});
  std::vector<std::tuple<std::string, std::vector<std::string>, std::string, double>> layers;
  for (const Benchmark::Layer& one : found.layers)
    layers.emplace_back(one.summary, one.nodes, one.tactic, one.seconds);
  return std::tuple(found.latencies, found.runs_per_second, layers);
}

}  // namespace

void bind_tools(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  module.def("load_outputs", &read_results, unlocked)
      .def("save_outputs", &write_results, unlocked)
      .def("load_inputs", &load_inputs, unlocked)
      .def("save_inputs", &save_inputs, unlocked)
      .def("judge", &judge, unlocked)
      .def("make_inputs", &inputs_for, unlocked)
      .def("benchmark", &time_runs, unlocked);
}

}  // namespace tinforge::python
