#pragma once

#include <vector>

#include "ir/external.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// DistCollective, for one import.
class CollectiveOps final : public ExternalOps {
 public:
  bool has(std::string_view op) const override;
  Values add(Builder& builder, std::string_view op, const Values& inputs,
             const ExternalAttributes& attributes) const override;

 private:
  Dim divided(Builder& builder, const Dim& length, int ranks) const;
  Dim multiplied(Builder& builder, const Dim& length, int ranks) const;

  /// The lengths that were divided. A gather gives them back as they were, so shapes stay simple.
  struct Divided {
    const Builder* builder;
    Dim length;
  };
  mutable std::vector<Divided> divided_;
};

}  // namespace tinforge

#pragma GCC visibility pop
