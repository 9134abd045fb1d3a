// Runs cases in the layout of ONNX's own test data, on all cores.
//   TINFORGE_ONNX_DATA   the folder that holds the sets; by default that of the onnx package
//   TINFORGE_ONNX_CASES  runs only the cases whose names contain this
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <sstream>

#include "base/convert.hpp"
#include "base/parallel.hpp"
#include "frontend/onnx/onnx_runner.hpp"
#include "frontend/onnx/text_model.hpp"
#include "support/tensors.hpp"

namespace tinforge::test {
namespace {

namespace fs = std::filesystem;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

fs::path data_folder() {
  if (!setting("TINFORGE_ONNX_DATA").empty()) return setting("TINFORGE_ONNX_DATA");
  const fs::path prefix =
      setting("CONDA_PREFIX").empty() ? source_file(".env") : fs::path(setting("CONDA_PREFIX"));
  return prefix / "lib/python3.12/site-packages/onnx/backend/test/data";
}

std::vector<fs::path> entries(const fs::path& folder, const std::string& part) {
  std::vector<fs::path> paths;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().find(part) != std::string::npos) paths.push_back(entry);
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<Tensor> read_tensors(const fs::path& folder, std::string_view kind) {
  std::vector<Tensor> tensors;
  for (;;) {
    const fs::path path = folder / fmt::format("{}_{}.pb", kind, tensors.size());
    if (!fs::exists(path)) return tensors;
    tensors.push_back(parse_tensor(read_file(path)));
  }
}

// How a case's inputs are presented. Each form takes other paths through the importer.
enum class Form : std::uint8_t { declared, symbolic, constant };

ImportOptions options_for(Form form, const OnnxModel& model, const std::vector<Tensor>& inputs) {
  ImportOptions options;
  const auto ports = signature_of(model).inputs;
  for (std::size_t i = 0; i < ports.size() && form != Form::declared; ++i) {
    if (form == Form::constant) options.input_values[ports[i].name] = inputs.at(i);
    Shape& shape = options.input_shapes[ports[i].name] = to_shape(inputs.at(i).shape());
    for (std::size_t axis = 0; axis < shape.size() && form == Form::symbolic; ++axis) {
      shape[axis] = Dim::symbol(fmt::format("n{}_{}", i, axis));
    }
  }
  return options;
}

// Those of ONNX's own runner.
// Cases from a peer runtime state their own in tolerance.txt.
Tolerance tolerance_for(const fs::path& folder, DataType type) {
  Tolerance tolerance{1e-3, 1e-7};
  if (type == DataType::bfloat16) tolerance = {1.0 / 64, 1e-7};
  // Where the exact answer is 0, these expect NumPy's rounding error of 1.9e-7.
  if (folder.filename().string().starts_with("test_dft_inverse")) tolerance.absolute = 3e-7;
  if (fs::exists(folder / "tolerance.txt")) {
    std::istringstream(read_file(folder / "tolerance.txt")) >> tolerance.relative >>
        tolerance.absolute;
  }
  return tolerance;
}

// Their expected values are one draw from NumPy; random_test.cpp checks the distributions.
bool is_random(const std::string& name) {
  return name.starts_with("test_bernoulli") ||
         (name.starts_with("test_training_dropout") && name.find("zero_ratio") == name.npos);
}

struct Outcome {
  std::string refusal;
  std::string fault;
};

std::string compare(const fs::path& folder, const std::vector<Tensor>& actual,
                    const std::vector<Tensor>& expected) {
  if (actual.size() != expected.size()) return "the number of outputs differs";
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const bool is_alike =
        actual[i].type() == expected[i].type() && actual[i].shape() == expected[i].shape();
    if (is_alike && is_random(folder.filename())) continue;
    const std::string text =
        difference(actual[i], expected[i], tolerance_for(folder, expected[i].type()));
    if (!text.empty()) return fmt::format("output {}: {}", i, text);
  }
  return {};
}

Outcome run_case(const fs::path& folder, Form form, const std::shared_ptr<Backend>& backend) {
  try {
    const OnnxModel model = load_onnx(folder / "model.onnx");
    // The data of a model that is refused may not be tensors.
    try {
      import_onnx(model);
    } catch (const NeedsInputs&) {  // NOLINT(bugprone-empty-catch): the runner provides them.
    }
    std::optional<OnnxRunner> runner;
    for (const fs::path& data : entries(folder, "test_data_set")) {
      const std::vector<Tensor> inputs = read_tensors(data, "input");
      if (!runner || form != Form::declared) {
        runner.emplace(model, backend, options_for(form, model, inputs),
                       CompileOptions{.optimization_level = 0});
      }
      const std::string fault = compare(folder, runner->run(inputs), read_tensors(data, "output"));
      if (!fault.empty()) return {.fault = fmt::format("{}, {}", data.filename().string(), fault)};
    }
    return {.fault = runner ? "" : "it has no data"};
  } catch (const UnsupportedError& error) {
    return {.refusal = error.what()};
  } catch (const std::exception& error) {
    return {.fault = error.what()};
  }
}

// Lines of "case: part of the message".
std::map<std::string, std::string> listed_refusals() {
  std::map<std::string, std::string> reasons;
  std::istringstream lines(read_file(source_file("tests/frontend/onnx/refusals.txt")));
  for (std::string line; std::getline(lines, line);) {
    const std::size_t colon = line.find(": ");
    if (colon != line.npos && line[0] != '#')
      reasons[line.substr(0, colon)] = line.substr(colon + 2);
  }
  return reasons;
}

// ONNX 1.24 corrected these cases' expected values, to those of ONNX Runtime and PyTorch.
bool is_outdated(const fs::path& folder) {
  const std::string name = folder.filename();
  return setting("TINFORGE_ONNX_DATA").empty() &&
         name.starts_with("test_resize_downsample_scales_") && name.ends_with("_align_corners");
}

class Conformance : public DeviceTest {
 protected:
  void run_sets(Form form) {
    std::vector<fs::path> cases;
    for (const fs::path& set : entries(data_folder(), "")) {
      if (!fs::is_directory(set)) continue;
      for (const fs::path& folder : entries(set, setting("TINFORGE_ONNX_CASES"))) {
        if (fs::exists(folder / "model.onnx") && !is_outdated(folder)) cases.push_back(folder);
      }
    }
    ASSERT_FALSE(cases.empty()) << "there are no cases in " << data_folder();
    std::vector<Outcome> outcomes(cases.size());
    parallel_jobs(std::ssize(cases),
                  [&](std::int64_t i) { outcomes[i] = run_case(cases[i], form, backend); });
    const auto refusals = listed_refusals();
    std::map<std::string, std::array<int, 3>> counts;
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const auto& [refusal, fault] = outcomes[i];
      const std::string name = cases[i].filename();
      ++counts[cases[i].parent_path().filename()][!fault.empty() ? 2 : !refusal.empty() ? 1 : 0];
      if (!fault.empty()) ADD_FAILURE() << "WRONG " << name << ": " << fault;
      if (refusals.contains(name) ? refusal.find(refusals.at(name)) == name.npos
                                  : !refusal.empty()) {
        ADD_FAILURE() << "NOT AS IN refusals.txt " << name << ": " << refusal;
      }
    }
    for (const auto& [set, count] : counts) {
      fmt::println("{} on {}: {} pass, {} refused, {} wrong", set, GetParam(), count[0], count[1],
                   count[2]);
    }
  }
};

TEST_P(Conformance, AsDeclared) { run_sets(Form::declared); }

TEST_P(Conformance, WithSymbolicSizes) { run_sets(Form::symbolic); }

TEST_P(Conformance, WithConstantInputs) { run_sets(Form::constant); }

TEST_P(Conformance, LightModels) {
  const fs::path folder = data_folder() / "light";
  if (!fs::exists(folder)) GTEST_SKIP() << folder << " does not exist";
  for (const fs::path& path : entries(folder, ".onnx")) {
    const std::string name = path.stem();
    // The reference back end needs minutes for all of them.
    const std::string part = setting("TINFORGE_ONNX_CASES");
    if (name.find(part.empty() && GetParam() == "reference" ? "squeezenet" : part) == name.npos)
      continue;
    const OnnxModel model = load_onnx(path);
    const Ints shape = evaluate(signature_of(model).inputs.at(0).shape.value());
    std::vector<double> ramp(element_count(shape));
    for (std::size_t i = 0; i < ramp.size(); ++i) ramp[i] = double(i) / double(ramp.size());
    const auto outputs = OnnxRunner(model, backend, {}, {.optimization_level = 0})
                             .run({float_tensor(DataType::float32, shape, ramp)});
    const Tensor expected = parse_tensor(read_file(folder / (name + "_output_0.pb")));
    EXPECT_EQ(difference(outputs.at(0), expected, {1e-3, 1e-7}), "") << name;
  }
}

TINFORGE_TEST_ON_ALL_DEVICES(Conformance);

}  // namespace
}  // namespace tinforge::test
