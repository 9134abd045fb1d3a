#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "backends/cuda/codegen/kernel_spec.hpp"

namespace tinforge::cuda {

/// The text of a layer's kernels. Nothing in it comes from a name in the model.
class KernelSource {
 public:
  explicit KernelSource(const Layer& layer) : layer_(layer) {}

  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    fmt::format_to(std::back_inserter(body_), text, std::forward<Args>(args)...);
    body_ += '\n';
  }
  /// Adds a file of kernels/, by its name without the extension.
  void include(std::string_view name);
  /// Declares an `int` constant.
  void constant(std::string_view name, std::int64_t value);
  /// Declares `long long name(const Args&)`.
  void size_function(std::string_view name, const Dim& value);
  /// A `long long` expression, where `a` is the Args.
  std::string size(const Dim& value);

  /// With the prelude and `Args` in front.
  KernelSpec finish(std::vector<KernelLaunch> launches);

 private:
  const Layer& layer_;
  std::string body_;
  Shape sizes_;
};

/// The type as memory holds it, and as registers do.
std::string_view stored_type(DataType type);
std::string_view register_type(DataType type);
/// An exact expression for a tensor's one element, which is not a 16-bit float.
std::string literal(const Tensor& value);

/// The most elements, up to `most`, that divide `count`: a power of two.
std::int64_t widest_vector(const Dim& count, std::int64_t most);

}  // namespace tinforge::cuda
