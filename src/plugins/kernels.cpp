#include "plugins/kernels.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "plugins/marshal.hpp"

namespace tinforge {
namespace {

constexpr std::array<std::int64_t, 3> kMostBlocks{INT32_MAX, 65535, 65535};

std::span<const TinforgeArgument> arguments_of(const TinforgeLaunch& request) {
  return {request.arguments, static_cast<std::size_t>(std::max(request.argument_count, 0))};
}

int specialisation_of(const KernelVariant& variant) {
  int bits = 0;
  for (const KernelParameter& parameter : variant.parameters) {
    bits += std::countr_zero<std::uint64_t>(parameter.divisor);
  }
  return bits;
}

bool takes(const KernelParameter& parameter, const TinforgeArgument& argument) {
  if (argument.kind != parameter.kind) return false;
  if (argument.kind == TINFORGE_POINTER) {
    return reinterpret_cast<std::uintptr_t>(argument.pointer) % parameter.divisor == 0 &&
           (parameter.element == 0 || argument.element == 0 ||
            parameter.element == argument.element);
  }
  return argument.kind == TINFORGE_REAL ||
         (argument.integer % parameter.divisor == 0 &&
          (parameter.bytes == 8 || std::in_range<std::int32_t>(argument.integer)));
}

// A narrower parameter reads the low bytes, which come first.
std::uint64_t argument_bits(const KernelParameter& parameter, const TinforgeArgument& argument) {
  if (argument.kind == TINFORGE_POINTER) return reinterpret_cast<std::uintptr_t>(argument.pointer);
  if (argument.kind == TINFORGE_INTEGER) return argument.integer;
  if (parameter.bytes == 8) return std::bit_cast<std::uint64_t>(argument.real);
  return std::bit_cast<std::uint32_t>(static_cast<float>(argument.real));
}

std::string describe(const TinforgeArgument& argument) {
  if (argument.kind == TINFORGE_INTEGER) return fmt::format("the integer {}", argument.integer);
  if (argument.kind != TINFORGE_POINTER) return fmt::format("the real {}", argument.real);
  return fmt::format("{} at {}",
                     argument.element == 0 ? "memory" : name_of(element_type(argument.element)),
                     argument.pointer);
}

std::array<unsigned, 3> blocks_for(const KernelVariant& variant, const TinforgeLaunch& request) {
  std::array<unsigned, 3> blocks{};
  for (std::size_t axis = 0; axis < blocks.size(); ++axis) {
    const std::int64_t items = request.items[axis];
    const std::int64_t each =
        axis < variant.items_per_block.size() ? variant.items_per_block[axis] : 1;
    if (items < 0 || items > kMostBlocks[axis] * each) {
      fail<ExternalFailure>("the kernel '{}' takes 0 to {} items along axis {}, not {}",
                            variant.name, kMostBlocks[axis] * each, axis, items);
    }
    blocks[axis] = static_cast<unsigned>((items + each - 1) / each);
  }
  return blocks;
}

}  // namespace

LoadedKernels::LoadedKernels(const KernelBundle& bundle, const std::vector<std::string>& names,
                             const ExternalHost& gpu) {
  for (const std::string& name : names) {
    std::set<int> architectures;
    for (const KernelVariant& variant : bundle.variants) {
      if (variant.name != name) continue;
      architectures.insert(variant.architecture);
      if (variant.architecture != gpu.architecture()) continue;
      loaded_.push_back({&variant, gpu.load_kernel({variant.cubin, variant.symbol, variant.threads,
                                                    variant.shared_bytes})});
    }
    if (!architectures.contains(gpu.architecture())) {
      fail<UnsupportedError>("the plugin's kernel '{}' has no cubin for sm_{}, only for sm_{}",
                             name, gpu.architecture(), fmt::join(architectures, ", sm_"));
    }
  }
  std::ranges::stable_sort(loaded_, std::greater(),
                           [](const Loaded& one) { return specialisation_of(*one.variant); });
}

const LoadedKernels::Loaded& LoadedKernels::choose(const TinforgeLaunch& request) const {
  const std::string_view name = request.kernel == nullptr ? "" : request.kernel;
  for (const Loaded& one : loaded_) {
    if (one.variant->name == name &&
        std::ranges::equal(one.variant->parameters, arguments_of(request), takes)) {
      return one;
    }
  }
  std::vector<std::string> signatures;
  for (const Loaded& one : loaded_) {
    if (one.variant->name == name) signatures.push_back(signature_of(*one.variant));
  }
  if (signatures.empty()) {
    fail<ExternalFailure>("it launches '{}', which is not among its kernels", name);
  }
  std::vector<std::string> given;
  for (const TinforgeArgument& argument : arguments_of(request))
    given.push_back(describe(argument));
  fail<ExternalFailure>("no variant of the kernel '{}' takes ({}); they take ({})", name,
                        fmt::join(given, ", "), fmt::join(signatures, ") or ("));
}

void LoadedKernels::launch(const TinforgeLaunch& request, void* stream) const {
  if (std::ranges::count(request.items, 0) > 0) return;
  const auto& [variant, kernel] = choose(request);
  std::vector<std::uint64_t> values(variant->parameters.size() + variant->hidden_parameters);
  std::ranges::transform(variant->parameters, arguments_of(request), values.begin(), argument_bits);
  std::vector<void*> addresses;
  for (std::uint64_t& value : values) addresses.push_back(&value);
  kernel->launch(blocks_for(*variant, request), addresses.data(), stream);
}

}  // namespace tinforge
