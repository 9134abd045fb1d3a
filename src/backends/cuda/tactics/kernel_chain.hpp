#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/codegen/kernel_source.hpp"

namespace tinforge::cuda {

/// Kernels that run one after the other and share scratch memory. Of several algorithms, the sizes
/// of a run decide which gets blocks, and one that never can is not compiled.
class KernelChain : public KernelSource {
 public:
  explicit KernelChain(const Layer& layer);

  /// A symbol for a size that is not negative, so that expressions of it stay short.
  Dim named(const Dim& size);
  /// The same, and declares `long long name(const Args&)`.
  Dim declare(std::string_view name, const Dim& size);
  /// Declares `type* name(const Args&)`, a part of scratch memory.
  void reserve(std::string_view name, std::string_view type, const Dim& bytes);
  /// Adds a launch of a kernel that waits for its inputs, and then makes `call`, which sees `a` and
  /// `step`. Registers are limited so that `resident` blocks fit on a multiprocessor.
  void launch(KernelLaunch kernel, std::string_view call, int resident = 1, int step = 0);
  /// Refuses runs where `size`, a count of `what`, is above `most`.
  void limit(const Dim& size, std::int64_t most, std::string what);
  KernelSpec finish();

 private:
  struct Definition {
    std::string symbol;
    Dim size;
  };
  struct Limit {
    Dim size;
    std::int64_t most;
    std::string what;
  };

  SymbolSet layer_symbols_;
  std::vector<Definition> definitions_;
  std::vector<Limit> limits_;
  std::vector<KernelLaunch> launches_;
  Ints steps_;
  Dim scratch_bytes_;
};

/// Logic on sizes that are 0 or 1.
inline Dim both(const Dim& a, const Dim& b) { return min(a, b); }
inline Dim either(const Dim& a, const Dim& b) { return max(a, b); }
inline Dim negated(const Dim& a) { return Dim(1) - a; }
inline Dim is_at_most(const Dim& a, const Dim& b) { return is_less(a, b + 1); }

}  // namespace tinforge::cuda
