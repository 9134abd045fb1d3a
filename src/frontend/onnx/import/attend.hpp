#pragma once

#include "frontend/onnx/import/call.hpp"

/// What the attention operators share. Queries, keys and values are [batch, token, head, depth].
namespace tinforge::importer {

/// Splits the last axis of [batch, token, width].
Expr split_heads(Expr x, const Dim& heads);
/// To and from [batch, head, token, depth].
inline Expr swap_heads(Expr x) { return x.transpose({0, 2, 1, 3}); }

struct Attend {
  Expr queries;
  Expr keys;
  Expr values;
  double scale = 0;    ///< 0 for 1 / sqrt(depth).
  double softcap = 0;  ///< 0 for none.
  Expr mask;           ///< Added to the scores [batch, head, query, key]; may be empty.
  Expr sink;           ///< A further score in each row, with no value; may be empty.
  bool zeroes_hidden_rows = false;
  /// Checked int64 [batch]: keys and values past them are not read. May be empty.
  Expr lengths;

  void add(Expr bias);
  /// Adds `penalty` where `is_visible` is false.
  void hide_unless(Expr is_visible, double penalty = -kInfinity);
  /// int64 positions, on their axes of the scores.
  Expr query_positions() const;
  Expr key_positions() const;

  /// The stages of the scores: scaled, capped, masked, and as probabilities.
  Exprs scores() const;
  /// [batch, query, head, depth].
  Expr result() const;
};

/// The cache with `update` written along `axis`, from the user's `starts` [batch] or else from 0.
Expr tensor_scatter(Expr cache, Expr update, int axis, Expr starts, bool is_circular);

/// Rotates pairs among the first 2 * cosines.dim(-1) elements of each head. The angles' tables are
/// [batch or 1, token, pairs].
Expr rotate(Expr x, Expr cosines, Expr sines, bool is_interleaved);
/// The same with tables [position, pairs], at the user's `positions` [batch or 1, token].
Expr rotate_at(Expr x, Expr positions, Expr cosines, Expr sines, bool is_interleaved);

}  // namespace tinforge::importer
