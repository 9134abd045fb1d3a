#include "ir/claims.hpp"

#include <algorithm>

namespace tinforge {

bool Claims::include(const Op& composite, const Values& inputs) const {
  if (!of_backend) return false;
  if (!may_hide_selections && is_any<op::Suppress, op::RoiAlign>(composite)) return false;
  // Only a formula can be folded.
  if (std::ranges::all_of(inputs, [](Value input) { return input.node().is_foldable; }))
    return false;
  SymbolSet symbols;
  for (const Value& input : inputs) collect_symbols(input.shape(), symbols);
  Sizes sizes = typical;
  for (const std::string& name : symbols) sizes.try_emplace(name, 1);
  std::vector<Ints> shapes;
  shapes.reserve(inputs.size());
  for (const Value& input : inputs) shapes.push_back(evaluate(input.shape(), sizes));
  return of_backend(composite, shapes);
}

}  // namespace tinforge
