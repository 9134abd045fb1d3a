#pragma once

#include "cli/common/command.hpp"

/// The verbs that look at, edit and debug a model's file.
namespace tinforge {

/// Adds all of those below.
void add_model_tools(Command root);

inline Command template_verbs(Command root) {
  return root.family("template", "Write a script or a hints file to start from");
}

void add_surgeon(Command root);
void add_check(Command root);
void add_template(Command root);
/// `multi-device shard` and `template shard-hints`.
void add_sharding(Command root);
void add_inspect_model(Command inspect);
void add_inspect_support(Command inspect);
void add_inspect_tactics(Command inspect);
void add_debug_reduce(Command debug);
void add_debug_repeat(Command debug);
void add_debug_precision(Command debug);

}  // namespace tinforge
