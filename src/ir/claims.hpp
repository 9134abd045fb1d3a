#pragma once

#include "ir/capabilities.hpp"
#include "ir/graph.hpp"

namespace tinforge {

/// Which composites a front end should emit whole.
struct Claims {
  /// As in Capabilities.
  decltype(Capabilities::claims) of_backend;
  /// The sizes that the graph will be tuned for. Others count as 1.
  Sizes typical;
  /// Whether one may have a selection inside, where the guard could not replay it.
  bool may_hide_selections = true;

  bool include(const Op& composite, const Values& inputs) const;
};

}  // namespace tinforge
