#include "backends/cuda/tactics/sequence.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kThreads = 256;

}  // namespace

KernelSpec scatter(KernelSource& source, const op::Scatter& kind, const Layer& layer) {
  const Operand& data = layer.inputs[0];
  const Dim updates = layer.inputs[1].shape[0];
  source.line("#define COMBINES {:d}\nusing Word = {};", kind.combine.has_value(),
              size_of(data.dtype) == 8 ? "u64" : "u32");
  if (kind.combine) print_combiner(source, *kind.combine, data.dtype);
  source.size_function("rows", data.shape[0]);
  source.size_function("width", data.shape[1]);
  source.size_function("updates", updates);
  source.constant("kIsInPlace", layer.is_in_place);
  source.include("scatter");
  // In place, all that is left to prepare is a vote for each row.
  const Dim prepared = !layer.is_in_place ? product(data.shape) : kind.combine ? 0 : data.shape[0];
  KernelSpec spec =
      source.finish({{"copy", ceil_div(prepared, kThreads), kThreads},
                     {"elect", kind.combine ? 0 : ceil_div(updates, kThreads), kThreads},
                     {"update", ceil_div(updates * data.shape[1], kThreads), kThreads}});
  spec.scratch_bytes = kind.combine ? 0 : data.shape[0] * 8;
  return spec;
}

}  // namespace tinforge::cuda
