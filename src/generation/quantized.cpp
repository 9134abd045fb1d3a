// The linear layers of GPTQ and AWQ checkpoints. Both pack codes into int32 words, lowest bits
// first, and both are written here as (code - zero) * scale, which the passes keep in 4 or 8 bits.
#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/convert.hpp"
#include "generation/network.hpp"

namespace tinforge::generation {
namespace {

constexpr std::int64_t kWordBits = 32;

struct Packing {
  bool is_awq;
  std::int64_t bits;
  /// GPTQ's first format stores each zero point less one.
  std::int64_t zero_offset;
};

Packing packing_of(const Config& config) {
  const Config how = config.section("quantization_config");
  const std::string method = how.text("quant_method");
  if (method != "gptq" && method != "awq")
    fail<UnsupportedError>("the quantisation method '{}' is not supported; gptq and awq are",
                           method);
  const bool is_awq = method == "awq";
  std::string format = is_awq ? how.text("version", how.text("format", "gemm"))
                              : how.text("checkpoint_format", how.text("format", "gptq"));
  std::ranges::transform(format, format.begin(), [](unsigned char c) { return std::tolower(c); });
  if (is_awq ? format != "gemm" : format != "gptq" && format != "gptq_v2")
    fail<UnsupportedError>("the format '{}' of {} is not supported", format, method);
  const std::int64_t bits = how.size("bits", 4);
  if (bits != 4 && (is_awq || (bits != 2 && bits != 8)))
    fail<UnsupportedError>("{} in {} bits is not supported", method, bits);
  return {is_awq, bits, format == "gptq" ? 1 : 0};
}

// The fields of each word of a matrix, along `axis`.
GraphValue unpack(Network& network, const std::string& name, const Ints& shape, int axis,
                  const Packing& packing, std::int64_t offset = 0) {
  const std::int64_t fields = kWordBits / packing.bits;
  if (shape[axis] % fields != 0)
    fail<ModelError>("'{}' cannot pack {} values in whole words", name, shape[axis]);
  Ints stored = shape;
  stored[axis] /= fields;
  const GraphValue words = network.weight(name, stored);
  if (words.type() != DataType::int32)
    fail<UnsupportedError>("the tensor '{}' is {}, not int32", name, words.type());
  // AWQ's fields hold the columns 0, 2, 4, 6, 1, 3, 5, 7.
  Ints shifts;
  for (std::int64_t i = 0; i < fields; ++i)
    shifts.push_back((packing.is_awq ? i / 2 + i % 2 * 4 : i) * packing.bits);
  std::vector<Dimension> single(stored.begin(), stored.end());
  single.insert(single.begin() + axis + 1, 1);
  const Ints along = axis == 0 ? Ints{fields, 1} : Ints{fields};
  GraphValue codes = (words.cast(DataType::uint32).reshape(single) >>
                      network.g.constant(integer_tensor(DataType::uint32, along, shifts)))
                         .cast(DataType::uint8);
  if (offset != 0) codes = codes + offset;
  return (codes & ((std::int64_t{1} << packing.bits) - 1)).reshape({shape[0], shape[1]});
}

// With `desc_act`, a group's rows lie apart. This order brings them together. It is empty if they
// already are.
Ints order_of_rows(Network& network, const std::string& name, std::int64_t inputs,
                   std::int64_t group_size) {
  if (!network.has(name)) return {};
  const Ints groups = to_vector<std::int64_t>(network.checkpoint().tensors.at(name));
  if (std::ssize(groups) != inputs) fail<ModelError>("'{}' must have {} elements", name, inputs);
  Ints order(inputs);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::int64_t row) { return groups[row]; });
  for (std::int64_t i = 0; i < inputs; ++i) {
    if (groups[order[i]] != i / group_size)
      fail<UnsupportedError>("the groups of '{}' do not have {} rows each", name, group_size);
  }
  return std::ranges::is_sorted(order) ? Ints() : order;
}

}  // namespace

void check_quantization(const Config& config) {
  if (config.has("quantization_config")) packing_of(config);
}

std::pair<GraphValue, GraphValue> dequantized_linear(Network& network, const GraphValue& x,
                                                     const std::string& module,
                                                     std::int64_t outputs) {
  GraphBuilder& g = network.g;
  const Packing packing = packing_of(network.config);
  const std::int64_t inputs = x.shape().back().size;
  // -1 stands for one group.
  const Config how = network.config.section("quantization_config");
  const std::int64_t group_size =
      how.number("group_size", 128) < 0 ? inputs : std::min(inputs, how.size("group_size", 128));
  const Ints groups{ceil_div(inputs, group_size), outputs};
  GraphValue codes =
      unpack(network, module + ".qweight", {inputs, outputs}, packing.is_awq ? 1 : 0, packing);
  const GraphValue zeros =
      unpack(network, module + ".qzeros", groups, 1, packing, packing.zero_offset);
  const GraphValue scales =
      network.weight(module + ".scales", groups).cast(network.checkpoint().type);
  GraphValue ordered = x;
  if (const Ints order = order_of_rows(network, module + ".g_idx", inputs, group_size);
      !order.empty()) {
    const GraphValue rows = g.constant(integer_tensor(DataType::int64, {inputs}, order));
    codes = g.gather(codes, rows);
    ordered = g.gather(x, rows, -1);
  }
  return {g.dequantize(codes, scales, {zeros, 0, group_size}), ordered};
}

}  // namespace tinforge::generation
