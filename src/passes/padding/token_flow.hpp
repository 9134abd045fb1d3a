#pragma once

#include <optional>
#include <vector>

#include "passes/padding/token_axes.hpp"

namespace tinforge {

/// Which nodes of a graph work token by token, and for which of those some tokens may not matter.
class TokenFlow {
 public:
  /// An operand of which a node reads only some tokens.
  struct PartialRead {
    const Node* reader;
    int operand;
  };
  struct Facts {
    /// Set if the node treats each token alone, or attends within its sequence under a mask.
    std::optional<TokenAxes> axes;
    /// Those of the operands that `takes_tokens`.
    std::optional<TokenAxes> operand_axes;
    /// The nearest Attention that its axes are known from. Without one, they are guessed from
    /// sizes.
    const Node* attention = nullptr;
    /// What its tokens were last made from: that Attention, or the operand of a first matmul.
    const Node* origin = nullptr;
    /// Whether it depends on no node that has `axes`.
    bool is_early = true;
    bool is_needed_whole = false;
  };

  /// Of the graph's first self-attention whose mask depends on an input.
  static std::optional<TokenGrid> grid_of(const Graph& graph);

  /// With `ignores_padded_outputs`, an output that follows attention is not needed whole.
  TokenFlow(const Graph& graph, TokenGrid grid, bool ignores_padded_outputs);

  const Facts& of(const Node& node) const { return facts_[node.id]; }
  bool can_pack(const Node& node) const { return of(node).axes && !of(node).is_needed_whole; }
  /// For a node with `axes`: whether the operand differs from token to token.
  bool takes_tokens(const Node& node, int operand) const;
  /// Those by nodes that cannot be packed, of values that can.
  const std::vector<PartialRead>& partial_reads() const { return partial_reads_; }

 private:
  void trace(const Node& node);
  const Node* origin_of(Value x) const;
  std::optional<TokenAxes> result_axes(const Node& node, const TokenAxes& axes) const;
  bool reads_in_part(const Node& node, int operand) const;

  TokenGrid grid_;
  bool ignores_padded_outputs_;
  bool is_token_major_ = false;
  std::vector<Facts> facts_;
  std::vector<PartialRead> partial_reads_;
};

}  // namespace tinforge
