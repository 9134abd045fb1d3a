#include "cli/verbs/model_tools.hpp"

#include "cli/verbs/verbs.hpp"

namespace tinforge {

void add_model_tools(Command root) {
  add_inspect_model(inspect_verbs(root));
  add_inspect_support(inspect_verbs(root));
  add_inspect_tactics(inspect_verbs(root));
  add_check(root);
  add_surgeon(root);
  add_template(root);
  add_sharding(root);
  add_debug_reduce(debug_verbs(root));
  add_debug_precision(debug_verbs(root));
  add_debug_repeat(debug_verbs(root));
}

}  // namespace tinforge
