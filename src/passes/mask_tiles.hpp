#pragma once

#include "ir/builder.hpp"

namespace tinforge {

/// A MaskTile for each square of `side` in an Attention's mask; `lengths` may be empty. It gives
/// none for a computed bias that only one head of one layer reads, as it would cost more than it
/// saves.
Value summarise_tiles(Builder& b, Value mask, Value lengths, std::int64_t side, bool is_reused);

}  // namespace tinforge
