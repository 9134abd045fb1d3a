// Which outputs are compared with which, and in what form.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "formats/tensor_files.hpp"
#include "tools/compare/by_name.hpp"
#include "tools/compare/rules.hpp"

namespace tinforge {
namespace {

using Names = std::vector<std::string>;

std::string lowered(std::string text) {
  for (char& letter : text) letter = std::tolower(static_cast<unsigned char>(letter));
  return text;
}

// For an output that has no partner of its own name. `folded` has the others in lower case.
std::optional<std::size_t> likely_partner(const std::string& name, std::size_t position,
                                          const Names& folded) {
  const std::string own = lowered(name);
  const auto alike = std::ranges::find_if(folded, [&](const std::string& other) {
    return other.find(own) != std::string::npos || own.find(other) != std::string::npos;
  });
  if (alike != folded.end()) return alike - folded.begin();
  return position < folded.size() ? std::optional(position) : std::nullopt;
}

OutputVerdict judge_pair(const std::string& name, const Tensor& candidate, const Tensor& reference,
                         const CompareOptions& options) {
  if (options.checks_shapes ? candidate.shape() != reference.shape()
                            : candidate.size() != reference.size()) {
    return {name, name, false,
            fmt::format("the shape {} is not {}", to_string(candidate.shape()),
                        to_string(reference.shape()))};
  }
  return judge(name, candidate, transposed_or_reshaped(reference, candidate.shape()), options);
}

Tensor top_indices(const std::string& name, const Tensor& tensor, TopIndices top) {
  const int rank = static_cast<int>(tensor.shape().size());
  if (top.axis < -rank || top.axis >= rank || top.count < 0) {
    fail<InputError>("cannot take the top {} along axis {} of '{}', whose shape is {}", top.count,
                     top.axis, name, to_string(tensor.shape()));
  }
  const int axis = (top.axis + rank) % rank;
  Ints shape = tensor.shape();
  const std::int64_t length = std::exchange(shape[axis], std::min(shape[axis], top.count));
  const std::int64_t stride = element_count(std::span(shape).subspan(axis + 1));
  const std::vector<double> values = to_vector<double>(tensor);
  Tensor result = uninitialised_tensor(DataType::int64, shape);
  Ints order(length);
  for (std::int64_t line = 0; line * shape[axis] < result.size(); ++line) {
    const double* first = &values[line / stride * length * stride + line % stride];
    const auto rank_of = [&](std::int64_t i) {
      const double value = first[i * stride];
      return std::tuple(std::isnan(value), std::isnan(value) ? 0 : -value, i);
    };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + shape[axis], {}, rank_of);
    for (std::int64_t i = 0; i < shape[axis]; ++i) {
      result.values<std::int64_t>()[(line / stride * shape[axis] + i) * stride + line % stride] =
          order[i];
    }
  }
  return result;
}

}  // namespace

Tensor transposed_or_reshaped(const Tensor& tensor, const Ints& shape) {
  if (tensor.shape() == shape || !std::ranges::is_permutation(tensor.shape(), shape)) {
    return tensor.reshaped(shape);
  }
  Ints unused = tensor.shape();
  std::vector<int> order;
  for (const std::int64_t size : shape) {
    order.push_back(static_cast<int>(std::ranges::find(unused, size) - unused.begin()));
    unused[order.back()] = -1;
  }
  return transposed(tensor, order);
}

Iteration postprocessed(Iteration iteration, const CompareOptions& options) {
  for (auto& [name, tensor] : iteration.outputs) {
    if (const auto top = setting_for(options.top, name)) tensor = top_indices(name, tensor, *top);
  }
  return iteration;
}

std::vector<OutputVerdict> compare(const Iteration& candidate, const Iteration& reference,
                                   const CompareOptions& options) {
  const TensorMap found = postprocessed(candidate, options).outputs;
  const TensorMap wanted = postprocessed(reference, options).outputs;
  const Names names = names_in_order(found, candidate.order);
  const Names others = names_in_order(wanted, reference.order);
  Names folded(others.size());
  std::ranges::transform(others, folded.begin(), lowered);
  std::vector<OutputVerdict> verdicts;
  Names unpaired;
  for (std::size_t i = 0; i < names.size(); ++i) {
    std::string partner = names[i];
    if (!wanted.contains(partner)) {
      const std::optional<std::size_t> likely = likely_partner(names[i], i, folded);
      if (!likely || found.contains(others[*likely])) {
        unpaired.push_back(names[i]);
        continue;
      }
      partner = others[*likely];
      log(LogLevel::warning, "comparing output '{}' with '{}'", names[i], partner);
    }
    verdicts.push_back(judge_pair(names[i], found.at(names[i]), wanted.at(partner), options));
    verdicts.back().reference = partner;
  }
  if (verdicts.empty()) fail<InputError>("no output has a partner to be compared with");
  if (!unpaired.empty()) {
    log(LogLevel::warning, "skipping {} outputs that the reference lacks, such as '{}'",
        unpaired.size(), unpaired[0]);
  }
  return verdicts;
}

}  // namespace tinforge
