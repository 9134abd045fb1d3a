#include "frontend/onnx/onnx_runner.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/mapped_file.hpp"
#include "frontend/source.hpp"
#include "support/plans.hpp"

namespace tinforge::test {

OnnxRunner::OnnxRunner(OnnxModel model, std::shared_ptr<Backend> backend, ImportOptions options,
                       CompileOptions settings)
    : model_(std::move(model)),
      backend_(std::move(backend)),
      options_(std::move(options)),
      settings_(std::move(settings)) {}

std::vector<Tensor> OnnxRunner::run(const std::vector<Tensor>& inputs) {
  const auto ports = signature_of(model_).inputs;
  const auto named = [&](const std::string& name) -> const Tensor& {
    return inputs.at(std::ranges::find(ports, name, &OnnxSignature::Port::name) - ports.begin());
  };
  ImportOptions options = options_;
  options.claims = {backend_->capabilities().claims};
  bool is_specialised = false;
  for (int tries = 0; tries < 20; ++tries) {
    try {
      if (!executor_) {
        Graph graph = import_onnx(model_, options);
        executor_.emplace(stored_plan_for(std::move(graph), backend_, settings_,
                                          weight_bytes_of({SourceKind::onnx, model_})));
        ++builds_;
      }
      std::vector<Tensor> outputs = executor_->run(inputs);
      if (is_specialised) executor_.reset();
      return outputs;
    } catch (const NeedsInputs& needs) {
      is_specialised = true;
      for (const std::string& name : needs.values) options.input_values[name] = named(name);
      for (const std::string& name : needs.shapes) {
        options.input_shapes[name] = to_shape(named(name).shape());
      }
    } catch (const AssumptionFailed&) {
      if (options.exact_reshapes) throw;
      options.exact_reshapes = options_.exact_reshapes = options.exact_broadcasts;
      options.exact_broadcasts = options_.exact_broadcasts = true;
      executor_.reset();
    }
  }
  fail("the importer keeps asking for inputs");
}

std::filesystem::path source_file(const std::string& relative) {
  namespace fs = std::filesystem;
  for (fs::path folder : {fs::current_path(), fs::read_symlink("/proc/self/exe")}) {
    for (; folder != folder.root_path(); folder = folder.parent_path()) {
      if (fs::exists(folder / relative)) return folder / relative;
    }
  }
  fail("cannot find {}: run the tests inside the checkout", relative);
}

std::string read_file(const std::filesystem::path& path) {
  return std::string(MappedFile::open(path)->bytes());
}

}  // namespace tinforge::test
