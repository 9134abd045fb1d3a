// Non-maximum suppression and RoiAlign.

#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/kernel_chain.hpp"
#include "backends/cuda/tactics/ordering.hpp"

namespace tinforge::cuda {
namespace {

KernelSpec generate_suppress(const Layer& layer, const TacticConfig& /*config*/,
                             const GpuTarget& target) {
  constexpr std::int64_t kKeepThreads = 1024;
  constexpr std::int64_t kStrikeThreads = 128;
  constexpr std::int64_t kSlices = 32;
  constexpr int kMostRounds = 16;
  constexpr std::int64_t kMostPairsForOneBlock = 4 << 20;
  KernelChain chain(layer);
  const Dim groups = chain.named(layer.anchor_type.shape[0]);
  const Dim most = chain.declare("most", layer.anchor_type.shape[1]);
  const Dim boxes = chain.declare("boxes", layer.inputs[0].shape[1]);
  const bool has_classes = layer.anchor_inputs > op::Suppress::kClasses;
  // Rounds spread few groups over the GPU, at the price of their launches.
  const Dim takes_rounds = both(is_at_most(groups * 2, target.multiprocessors),
                                is_less(floor_div(kMostPairsForOneBlock, max(boxes, 1)), most));
  const Dim span =
      chain.declare("span", max(ceil_div(boxes, kKeepThreads * kMostRounds) * kKeepThreads,
                                negated(takes_rounds) * boxes));

  Ordering ordering{DataType::float32, groups, boxes, boxes, true};
  ordering.declare(chain);
  chain.constant("kHasClasses", has_classes);
  chain.constant("kStrikeThreads", kStrikeThreads);
  chain.constant("kSlices", kSlices);
  chain.size_function("groups_of_image", floor_div(groups, max(layer.inputs[0].shape[0], 1)));
  chain.line("INLINE float pixel() {{ return {}; }}", layer.as<op::Suppress>()->pixel);
  chain.line("INLINE int label_at(const Args& a, i64 i) {{ return {}; }}",
             has_classes ? "a.in4[i]" : "0");
  chain.reserve("order", "u32", groups * boxes * 4);
  chain.reserve("candidate_counts", "u32", groups * 4);
  chain.reserve("kept_counts", "u32", groups * 4);
  chain.include("suppress");
  ordering.launch(chain, target);
  for (int round = 0; round < kMostRounds; ++round) {
    const Dim active = round == 0 ? groups : is_less(span * round, boxes) * groups;
    const Dim strikers = round == 0 ? 0 : active * ceil_div(span, kStrikeThreads) * kSlices;
    chain.launch({"strike", strikers, kStrikeThreads}, "strike_out(a, step)", 1, round);
    chain.launch({"keep", active, kKeepThreads}, "keep_boxes(a, step)", 1, round);
  }
  return chain.finish();
}

KernelSpec generate_roi_align(const Layer& layer, const TacticConfig& /*config*/,
                              const GpuTarget& /*target*/) {
  constexpr std::int64_t kThreads = 256;
  const op::RoiAlign& align = *layer.as<op::RoiAlign>();
  const Operand& x = layer.inputs[0];
  std::int64_t width = 4;
  for (const Dim& count : {x.shape[3], x.offset, layer.outputs[0].offset})
    width = widest_vector(count, width);
  KernelChain chain(layer);
  chain.constant("kWidth", width);
  chain.constant("kRows", align.rows);
  chain.constant("kColumns", align.columns);
  chain.constant("kIsMax", align.is_max);
  chain.size_function("height", x.shape[1]);
  chain.size_function("width", x.shape[2]);
  chain.size_function("channels", x.shape[3]);
  chain.size_function("regions", layer.anchor_type.shape[0]);
  chain.include("roi_align");
  chain.launch({"align", ceil_div(product(layer.anchor_type.shape), width * kThreads), kThreads},
               "align_regions(a)", 4);
  KernelSpec spec = chain.finish();
  spec.wants_cache = true;
  return spec;
}

}  // namespace

const KernelFamily kSuppressFamily{"suppress", one_config_for<op::Suppress>, generate_suppress};
const KernelFamily kRoiAlignFamily{"roi_align", one_config_for<op::RoiAlign>, generate_roi_align};

}  // namespace tinforge::cuda
