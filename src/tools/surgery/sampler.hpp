#pragma once

#include <memory>
#include <string_view>

#include "frontend/onnx/edit/model.hpp"
#include "tools/session/session.hpp"

namespace tinforge {

class OnnxRuntime;

/// Runs models that may be faulty or unsupported: in ONNX Runtime, which has more operators and
/// cannot crash this process, or without it in Tinforge.
class Sampler {
 public:
  /// With plugin libraries, it is always Tinforge.
  explicit Sampler(edit::Names plugins = {});
  ~Sampler();

  bool has_onnx_runtime() const { return onnx_runtime_ != nullptr; }
  /// "onnxruntime" or "tinforge".
  std::string_view runner() const { return onnx_runtime_ ? "onnxruntime" : "tinforge"; }
  TensorMap run(const edit::Model& model, const TensorMap& inputs);

 private:
  void start();

  edit::Names plugins_;
  std::unique_ptr<OnnxRuntime> onnx_runtime_;
};

/// An error of ONNX Runtime without its status, and without its place in the model and in the code.
/// Any other message stays as it is.
std::string cause_in(std::string message);

/// On a back end of the host, with nothing timed or cached.
TensorMap run_plainly(const edit::Model& model, const TensorMap& inputs, const std::string& device,
                      const edit::Names& plugins = {});

/// The first set of inputs that `data` gives, or else Polygraphy's generated ones.
TensorMap sample_inputs(const edit::Model& model, const SessionOptions& data);
/// The values of those tensors, and of the inputs, in a run on `inputs`.
TensorMap sample_tensors(edit::Model model, const edit::Names& names, const TensorMap& inputs);

}  // namespace tinforge
