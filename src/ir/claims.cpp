#include "ir/claims.hpp"

namespace tinforge {

bool Claims::include(const Op& composite, const Values& inputs) const {
  if (!of_backend) return false;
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
