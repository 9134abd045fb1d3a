// Non-maximum suppression, as ONNX and as TensorRT's plugins define it.
#include <array>

#include "frontend/formulas.hpp"
#include "frontend/loops.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

using enum DataType;

// How many undecided boxes are compared with all others in one round.
constexpr std::int64_t kBoxesPerRound = 64;

Expr corners_in_order(Expr boxes) {
  const Expr first = boxes.slice(-1, 0, 2);
  const Expr second = boxes.slice(-1, 2, 2);
  return concat({minimum(first, second), maximum(first, second)}, -1);
}

Expr corners_from_centers(Expr boxes) {
  const Expr half = boxes.slice(-1, 2, 2) * 0.5;
  return concat({boxes.slice(-1, 0, 2) - half, boxes.slice(-1, 0, 2) + half}, -1);
}

// The positions of the best `count` of each row that pass, and whether each did.
struct Ranking {
  Expr order;
  Expr passes;
};

Ranking best_of(Expr scores, Expr passes, const Dim& count) {
  const Expr order = emit(op::TopK{count, true}, {select(passes, scores, -kInfinity)});
  return {order, take_along(passes, 1, order)};
}

// All that pass, in rows as long as the longest needs.
Ranking all_passing(Expr scores, Expr passes) {
  const Dim most = read_count(passes.cast(int64).sum({1}).max({0}));
  return best_of(scores, passes, min(most, scores.dim(1)));
}

// The rows [group, index] of `table` [group, row, width].
Expr rows_at(Expr table, Expr index) {
  return table.merge_axes(0, 2).take(0, flat_positions({table.dim(0), table.dim(1)}, 1, index));
}

bool has_kernel(const Exprs& operands) {
  return operands[0].dtype() == float32 && operands[1].dtype() == float32 &&
         operands[3].dtype() == float32 &&
         is_claimed(operands[0].region(), op::Suppress{}, operands);
}

struct Suppression {
  Expr boxes;    // [group, candidate, 4], best first.
  Expr classes;  // If set, only boxes of one class suppress each other.
  Expr threshold;
  Expr limit;
  double pixel = 0;  // Added to each width and height.

  // Whether each of the `chosen` overlaps each box too much, as [group, chosen, candidate].
  Expr overlaps(Expr chosen) const {
    std::array<Expr, 4> a;
    std::array<Expr, 4> b;
    for (int side = 0; side < 4; ++side) {
      a[side] = rows_at(boxes, chosen).slice(2, side, 1);
      b[side] = boxes.at(2, side).unsqueeze(1);
    }
    const auto area = [&](const std::array<Expr, 4>& box) {
      return (box[2] - box[0] + pixel) * (box[3] - box[1] + pixel);
    };
    const auto common = [&](int axis) {
      const Expr length = minimum(a[axis + 2], b[axis + 2]) - maximum(a[axis], b[axis]);
      return select(length < 0, 0, length + pixel);
    };
    const Expr shared = common(0) * common(1);
    const Expr overlaps = (shared > 0) & (shared / (area(a) + area(b) - shared) > threshold);
    if (!classes) return overlaps;
    return overlaps & equal(take_along(classes, 1, chosen).unsqueeze(2), classes.unsqueeze(1));
  }

  // Whether each candidate is kept.
  Expr survivors(Expr candidates) const {
    Region& region = boxes.region();
    Exprs operands{boxes, region.zeros(float32, candidates.shape()), candidates, threshold};
    if (classes) operands.push_back(classes);
    if (!has_kernel(operands)) return survivors_by_rounds(candidates);
    const Dim& count = candidates.dim(1);
    const Expr kept = emit(op::Suppress{min(max(read_size(limit), 0), count), pixel}, operands);
    // The places that hold no box go to a spare one.
    const Expr places =
        select(kept < 0, candidates.count(), flat_positions({kept.dim(0), count}, 1, kept));
    return scatter_rows(region.zeros(boolean, {candidates.count() + 1}), places, kept >= 0)
        .slice(0, 0, candidates.count())
        .reshape(candidates.shape());
  }

  // The same boxes as the greedy algorithm keeps, but many in each round: a box is safe once no
  // better undecided box overlaps it.
  Expr survivors_by_rounds(Expr candidates) const {
    Region& region = boxes.region();
    const auto any = [](Expr mask) { return mask.flat().max({0}).scalar(); };
    const auto kept_so_far = [](Expr kept) { return kept.cast(int64).running(ReduceKind::sum, 1); };
    const auto round = [&](Expr /*index*/, const Exprs& state) {
      const Expr undecided = state[0];
      const Expr chosen =
          emit(op::TopK{min(undecided.dim(1), kBoxesPerRound), true}, {undecided.cast(int32)});
      const Expr is_open = take_along(undecided, 1, chosen);
      const Expr places = region.positions(undecided.dim(1), 2, 3);
      const Expr threatens =
          overlaps(chosen) & is_open.unsqueeze(2) & (chosen.unsqueeze(2) < places);
      const Expr wins =
          (is_open & ~take_along(threatens.max({1}).squeeze(1), 1, chosen)).unsqueeze(2);
      const Expr kept = state[1] | (wins & equal(chosen.unsqueeze(2), places)).max({1}).squeeze(1);
      const Expr beaten = (wins & threatens).max({1}).squeeze(1);
      const Expr left = undecided & ~kept & ~beaten & (kept_so_far(kept) < limit);
      return Trip{
          {left.of_shape(undecided.shape()), kept.of_shape(undecided.shape())}, {}, any(left)};
    };
    const Exprs initial{candidates, region.zeros(boolean, candidates.shape())};
    const Expr kept = loop(region.size(kEndless), any(candidates), initial, round)[1];
    return kept & (kept_so_far(kept) <= limit);
  }
};

Items non_max_suppression(Call& n) {
  Region& region = n.region();
  const Dim& classes = n[1].of_rank(3).dim(1);
  const Expr given = n[0].of_shape({n[1].dim(0), n[1].dim(2), 4});
  const Expr boxes =
      n.flag("center_point_box") ? corners_from_centers(given) : corners_in_order(given);
  const auto setting = [&](int input, Expr fallback) {
    return n.has(input) && n[input].count() != 0 ? n[input].scalar() : fallback;
  };
  const Expr scores = n[1].merge_axes(0, 2);
  const Expr lowest = setting(4, {});
  const Expr candidates = lowest ? scores > lowest : equal(scores, scores);
  const Expr threshold = setting(3, region.number(boxes.dtype(), 0));
  const Expr limit = setting(2, region.size(0));
  const auto selected = [&](Expr order, Expr is_kept) {
    const Expr places = true_positions(is_kept.flat());
    const Expr group = places / order.dim(1);
    return Items{stack({group / classes, group % classes, order.flat().take(0, places)}, 1)};
  };
  if (const Exprs operands{boxes, scores, candidates, threshold}; has_kernel(operands)) {
    const Expr kept = emit(op::Suppress{min(max(read_size(limit), 0), scores.dim(1)), 0}, operands);
    return selected(kept, kept >= 0);
  }
  const auto [order, passes] = all_passing(scores, candidates);
  const Expr by_image = order.reshape({boxes.dim(0), classes * order.dim(1)});
  const Suppression suppression{
      .boxes = rows_at(boxes, by_image).reshape({order.dim(0), order.dim(1), 4}),
      .threshold = threshold,
      .limit = limit};
  return selected(order, suppression.survivors(passes));
}

// The plugins' outputs: the `count` best kept of [image, candidate], with zeros after the last.
Items detections(Expr boxes, Expr scores, Expr classes, Expr kept, const Dim& count, int no_class) {
  const Dim found = min(count, scores.dim(1));
  const auto [order, is_valid] = best_of(scores, kept, found);
  const auto padded = [&](Expr values, Expr valid, int fill) {
    return select(valid, values, fill).pad(1, 0, count - found, fill);
  };
  return {is_valid.cast(int32).sum({1}), padded(rows_at(boxes, order), is_valid.unsqueeze(2), 0),
          padded(take_along(scores, 1, order), is_valid, 0),
          padded(take_along(classes, 1, order), is_valid, no_class)};
}

// The plugins' scores as [image, box, class], and their boxes as [image, box, class, 4].
std::pair<Expr, Expr> per_class(Expr boxes, Expr scores) {
  scores = scores.reshape({scores.dim(0), scores.dim(1), scores.dim(2)});
  boxes = boxes.rank() == 3 ? boxes.unsqueeze(2) : boxes;
  return {boxes.broadcast_to({scores.dim(0), scores.dim(1), scores.dim(2), 4}), scores};
}

Expr decoded_boxes(const Call& n) {
  Expr boxes = n[0].rank() == 3 ? n[0].unsqueeze(2) : n[0];
  const Expr anchors = n.has(2) ? n[2].of_rank(3).unsqueeze(2) : Expr();
  if (!n.flag("box_coding")) {
    return corners_in_order(anchors ? corners_in_order(boxes) + corners_in_order(anchors) : boxes);
  }
  if (anchors) {
    const Expr sizes = anchors.slice(3, 2, 2);
    boxes = concat(
        {boxes.slice(3, 0, 2) * sizes + anchors.slice(3, 0, 2), exp(boxes.slice(3, 2, 2)) * sizes},
        3);
  }
  return corners_from_centers(boxes);
}

Items efficient_nms(Call& n) {
  Region& region = n.region();
  const auto [all_boxes, logits] = per_class(decoded_boxes(n), n[1]);
  const Dim& count = logits.dim(2);
  const Expr all_scores = n.flag("score_activation") ? sigmoid(logits) : logits;
  const Expr is_candidate = (all_scores >= n.real("score_threshold", 0)) &
                            ~equal(region.positions(count), n.integer("background_class", -1));
  const Expr scores = all_scores.merge_axes(1, 2);
  const auto [order, passes] = all_passing(scores, is_candidate.merge_axes(1, 2));
  const Expr boxes = rows_at(all_boxes.merge_axes(1, 2), order);
  const Expr classes = (order % count).cast(int32);
  const Dim limit = n.positive("max_output_boxes", 100);
  const Suppression suppression{boxes, n.flag("class_agnostic") ? Expr() : classes,
                                region.number(boxes.dtype(), n.real("iou_threshold", 0.5)),
                                region.size(limit)};
  return detections(boxes, take_along(scores, 1, order), classes, suppression.survivors(passes),
                    limit, 0);
}

Items batched_nms(Call& n) {
  Region& region = n.region();
  const auto [all_boxes, all_scores] = per_class(n[0], n[1]);
  const Dim& images = all_scores.dim(0);
  const Dim& count = all_scores.dim(2);
  region.require(count, Relation::equal, n.has("numClasses") ? n.integer("numClasses") : count,
                 "the scores must have numClasses columns");
  const Expr scores = all_scores.move_axis(2, 1).merge_axes(0, 2);
  const Expr classes = region.positions(images * count, 0, 2) % count;
  const Expr is_candidate =
      (scores > n.real("scoreThreshold", 0)) & ~equal(classes, n.integer("backgroundLabelId", -1));
  const auto [order, passes] =
      best_of(scores, is_candidate, min(scores.dim(1), n.positive("topK")));
  Expr boxes = rows_at(all_boxes.move_axis(2, 1).merge_axes(0, 2), order);
  const Dim limit = n.positive("keepTopK");
  const bool counts_pixels = !n.flag("isNormalized", true) && n.flag("caffeSemantics", true);
  const Suppression suppression{corners_in_order(boxes),
                                {},
                                region.number(boxes.dtype(), n.real("iouThreshold", 0.5)),
                                region.size(limit),
                                counts_pixels ? 1.0 : 0.0};
  const Expr kept = suppression.survivors(passes);
  if (n.flag("clipBoxes", true)) boxes = clamp(boxes, 0, 1);
  const auto by_image = [&](Expr x) { return x.split_axis(0, {images, count}).merge_axes(1, 2); };
  return detections(by_image(boxes), by_image(take_along(scores, 1, order)),
                    by_image(classes.cast(boxes.dtype()).broadcast_to(order.shape())),
                    by_image(kept), limit, -1);
}

}  // namespace

Operators detection_operators() {
  constexpr std::string_view kBatched =
      "backgroundLabelId caffeSemantics clipBoxes iouThreshold isNormalized keepTopK numClasses "
      "plugin_namespace plugin_version scoreBits scoreThreshold shareLocation topK";
  constexpr std::string_view kPlugin = "TensorRT's plugin, in any domain.";
  return {
      {"BatchedNMSDynamic_TRT", 2, in_float32<batched_nms>, kBatched, kPlugin},
      {"BatchedNMS_TRT", 2, in_float32<batched_nms>, kBatched, kPlugin},
      {"EfficientNMS_TRT", 3, in_float32<efficient_nms>,
       "background_class box_coding class_agnostic iou_threshold max_output_boxes plugin_namespace "
       "plugin_version score_activation score_threshold",
       kPlugin},
      {"NonMaxSuppression", 5, in_float32<non_max_suppression>, "center_point_box"},
  };
}

}  // namespace tinforge::importer
