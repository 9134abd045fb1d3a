#include "tools/plugins/ptx.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "tinforge/plugin.h"

namespace tinforge {
namespace {

// Such as "u64" of ".param .u64 .ptr .align 1 name", and "struct" for any array of bytes.
std::string_view type_in(std::string_view declaration) {
  if (declaration.find('[') != std::string_view::npos) return "struct";
  declaration.remove_prefix(declaration.find('.', declaration.find(".param") + 1) + 1);
  return declaration.substr(0, declaration.find_first_of(" \t"));
}

std::vector<std::string_view> parameter_types(std::string_view ptx, const std::string& symbol) {
  const std::string opening = fmt::format(".entry {}(", symbol);
  const std::size_t start = ptx.find(opening);
  if (start == std::string_view::npos) fail<FileError>("'{}' is not a kernel", symbol);
  ptx.remove_prefix(start + opening.size());
  std::vector<std::string_view> types;
  for (const std::string_view declaration : split(ptx.substr(0, ptx.find(')')), ',')) {
    if (!trimmed(declaration).empty()) types.push_back(type_in(declaration));
  }
  return types;
}

// Some compilers declare all parameters as plain bits.
bool suits(const KernelParameter& parameter, std::string_view type) {
  return type.ends_with(parameter.bytes == 4 ? "32" : "64") &&
         (type[0] == 'b' || (type[0] == 'f') == (parameter.kind == TINFORGE_REAL));
}

}  // namespace

std::int64_t check_parameters(const KernelVariant& variant, std::string_view ptx,
                              bool may_have_hidden) {
  const std::vector<std::string_view> types = parameter_types(ptx, variant.symbol);
  const std::int64_t hidden = std::ssize(types) - std::ssize(variant.parameters);
  if (hidden < 0 || (hidden > 0 && !may_have_hidden)) {
    fail<FileError>("the function has {} parameters, and the signature {}", types.size(),
                    variant.parameters.size());
  }
  const KernelParameter pointer = kernel_parameter("*void", 1);
  for (std::size_t i = 0; i < types.size(); ++i) {
    const KernelParameter& stated = i < variant.parameters.size() ? variant.parameters[i] : pointer;
    if (!suits(stated, types[i])) {
      fail<FileError>("parameter {} of the function is {}, but the signature says {}", i + 1,
                      types[i], stated.type);
    }
  }
  return hidden;
}

}  // namespace tinforge
