// A scatter's launches. Where nothing is copied, their cost grows only with the updates.

#include <map>

#include "backends/cuda/tactics/sequence.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kThreads = 256;
constexpr std::int64_t kVectorBytes = 16;

// How many elements of a row move at once.
std::int64_t piece_of(const Layer& layer) {
  if (layer.as<op::Scatter>()->combine) return 1;
  const Operand& updates = layer.inputs[2];
  std::int64_t piece = kVectorBytes / width_of(updates.dtype);
  for (const Dim& count : {updates.shape[1], updates.offset, layer.outputs[0].offset})
    piece = widest_vector(count, piece);
  return piece;
}

}  // namespace

void add_scatter(KernelChain& chain, const Layer& layer, const GpuTarget& target) {
  static const std::map<std::int64_t, std::string_view> type_of_bytes{
      {1, "u8"}, {2, "u16"}, {4, "u32"}, {8, "u64"}, {16, "uint4"}};
  const op::Scatter& kind = *layer.as<op::Scatter>();
  const Operand& data = layer.inputs[0];
  const Dim updates = layer.inputs[1].shape[0];
  const std::int64_t bytes = width_of(data.dtype);
  const Dim pieces = floor_div(data.shape[1], piece_of(layer));
  const bool elects = !kind.combine && !kind.is_unique;
  chain.line("#define COMBINES {:d}\nusing Word = {};\nusing Piece = {};", kind.combine.has_value(),
             bytes == 8 ? "u64" : "u32", type_of_bytes.at(piece_of(layer) * bytes));
  if (kind.combine) print_combiner(chain, *kind.combine, data.dtype);
  chain.constant("kElects", elects);
  chain.constant("kAdds", kind.combine == ReduceKind::sum);
  chain.size_function("elements", product(data.shape));
  chain.size_function("pieces", pieces);
  chain.size_function("updates", updates);
  chain.reserve("votes", "u64", elects ? data.shape[0] * 8 : 0);
  chain.include("scatter");
  const Dim voters = elects ? ceil_div(updates, kThreads) : 0;
  const Dim copiers =
      layer.is_in_place ? 0 : ceil_div(product(data.shape) * bytes, kThreads * kVectorBytes);
  chain.launch({.name = "prepare",
                .blocks = min(max(voters, copiers), 4 * target.multiprocessors),
                .threads = kThreads,
                .only_copies = !elects},
               "prepare(a)", 4);
  chain.launch({"elect", voters, kThreads}, "elect(a)");
  chain.launch({"update", ceil_div(updates * pieces, kThreads), kThreads}, "update(a)");
}

}  // namespace tinforge::cuda
