#pragma once

#include "cli/common/command.hpp"

namespace tinforge {

void add_build(Command root);
void add_serve(Command root);
void add_generate(Command root);
void add_run(Command root);
void add_bench(Command root);
void add_cache(Command root);
void add_convert(Command root);
void add_doctor(Command root);
void add_data(Command root);
void add_locate(Command root);

/// Verbs that only hold others. Any file may add its own to them.
inline Command inspect_verbs(Command root) {
  return root.family("inspect", "Show what a model, an engine or a file of data holds");
}
inline Command debug_verbs(Command root) {
  return root.family("debug", "Find the part of a model or of a build that goes wrong");
}

}  // namespace tinforge
