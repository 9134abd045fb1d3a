#pragma once

#include "cli/command.hpp"

namespace tinforge {

void add_build(Command root);
void add_run(Command root);
void add_bench(Command root);
void add_cache(Command root);
void add_convert(Command root);

}  // namespace tinforge
