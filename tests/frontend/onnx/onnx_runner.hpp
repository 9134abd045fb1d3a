#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "compiler/compile.hpp"
#include "frontend/onnx/import.hpp"
#include "runtime/executor.hpp"
#include "support/device_test.hpp"

namespace tinforge::test {

/// Imports, compiles and runs a model, and imports it again where it asks to see its inputs.
class OnnxRunner {
 public:
  OnnxRunner(OnnxModel model, std::shared_ptr<Backend> backend, ImportOptions options = {},
             CompileOptions settings = {});

  std::vector<Tensor> run(const std::vector<Tensor>& inputs);
  /// How often it has compiled.
  int builds() const { return builds_; }

 private:
  OnnxModel model_;
  std::shared_ptr<Backend> backend_;
  ImportOptions options_;
  CompileOptions settings_;
  std::optional<Executor> executor_;
  int builds_ = 0;
};

/// A file of the checkout, looked for above the working folder and above this program.
std::filesystem::path source_file(const std::string& relative);
std::string read_file(const std::filesystem::path& path);

#define TINFORGE_TEST_ON_ALL_DEVICES(suite)                                            \
  INSTANTIATE_TEST_SUITE_P(Device, suite, testing::Values("reference", "cpu", "cuda"), \
                           [](const auto& info) { return info.param; })

}  // namespace tinforge::test
