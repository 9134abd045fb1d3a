#include "backends/cuda/tactics/kernel_chain.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.hpp"

namespace tinforge::cuda {

KernelChain::KernelChain(const Layer& layer) : KernelSource(layer) {
  collect_symbols(layer, layer_symbols_);
  line("INLINE int step_of(const Args& a);");
}

Dim KernelChain::named(const Dim& size) {
  if (size.is_constant() || size.as_symbol()) return size;
  auto found = std::ranges::find(definitions_, size, &Definition::size);
  if (found == definitions_.end()) {
    std::string symbol = fmt::format("own{}", definitions_.size());
    while (layer_symbols_.contains(symbol)) symbol += '_';
    found = definitions_.insert(found, {std::move(symbol), size});
  }
  // The bounds tell which kernels can never run.
  const Dim bounded =
      max(Dim::symbol(found->symbol), std::max<std::int64_t>(size.lower_bound(), 0));
  const bool has_limit = size.upper_bound() < std::numeric_limits<std::int64_t>::max();
  return has_limit ? min(bounded, size.upper_bound()) : bounded;
}

Dim KernelChain::declare(std::string_view name, const Dim& size) {
  const Dim symbol = named(size);
  size_function(name, symbol);
  return symbol;
}

void KernelChain::reserve(std::string_view name, std::string_view type, const Dim& bytes) {
  line("INLINE {0}* {1}(const Args& a) {{ return reinterpret_cast<{0}*>(a.scratch + {2}); }}", type,
       name, size(scratch_bytes_));
  scratch_bytes_ = named(scratch_bytes_ + ceil_div(bytes, kBufferAlignment) * kBufferAlignment);
}

void KernelChain::launch(KernelLaunch kernel, std::string_view call, int resident, int step) {
  if (kernel.blocks == 0) return;
  kernel.name += "_kernel";
  if (std::ranges::count(launches_, kernel.name, &KernelLaunch::name) == 0) {
    line("KERNEL({}, {}) {}(const __grid_constant__ Args a) {{", kernel.threads, resident,
         kernel.name);
    line("  const int step = step_of(a);\n  wait_for_inputs(a);\n  {};\n}}", call);
  }
  steps_.push_back(step);
  launches_.push_back(std::move(kernel));
}

void KernelChain::limit(const Dim& size, std::int64_t most, std::string what) {
  limits_.push_back({size, most, std::move(what)});
}

KernelSpec KernelChain::finish() {
  line("INLINE int step_of(const Args& a) {{");
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    if (steps_[i] != 0) line("  if (a.launch == {}) return {};", i, steps_[i]);
  }
  line("  return 0;\n}}");
  KernelSpec spec = KernelSource::finish(launches_);
  spec.scratch_bytes = scratch_bytes_;
  spec.complete_sizes = [definitions = definitions_, limits = limits_](Sizes sizes) {
    for (const auto& [symbol, size] : definitions) sizes[symbol] = size.evaluate(sizes);
    for (const auto& [size, most, what] : limits) {
      if (const std::int64_t found = size.evaluate(sizes); found > most)
        fail<InputError>("a layer has {} {}; the limit on a GPU is {}", found, what, most);
    }
    return sizes;
  };
  return spec;
}

}  // namespace tinforge::cuda
