#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "ir/reference/kernels.hpp"

namespace tinforge::reference {
namespace {

// The elements in one step along `axis`.
std::int64_t inner_count(const Tensor& tensor, int axis) {
  return element_count(std::span(tensor.shape()).subspan(axis + 1));
}

void copy_elements(const Tensor& source, std::int64_t from, Tensor& target, std::int64_t to,
                   std::int64_t count) {
  if (count == 0) return;
  std::memcpy(element(target, to), element(source, from), count * size_of(source.type()));
}

std::int64_t in_range(std::int64_t index, std::int64_t extent) {
  if (index < 0 || index >= extent) {
    fail<InputError>("index {} is out of range for an axis of size {}", index, extent);
  }
  return index;
}

// The offset and the strides of a slice that has `shape`.
std::pair<std::int64_t, Ints> locate(const Ints& starts, const Ints& steps, const Ints& shape,
                                     const Ints& whole) {
  Ints strides = dense_strides(whole);
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    offset += in_range(starts[axis], whole[axis]) * strides[axis];
    in_range((Dim(shape[axis] - 1) * steps[axis] + starts[axis]).value(), whole[axis]);
    strides[axis] *= shape[axis] == 1 ? 0 : steps[axis];
  }
  return {offset, strides};
}

}  // namespace

void run(const op::Iota& /*iota*/, Inputs /*inputs*/, Tensor& result, const Sizes& /*sizes*/) {
  const auto values = result.values<std::int64_t>();
  std::iota(values.begin(), values.end(), 0);
}

void run(const op::SizeValues& values, Inputs /*inputs*/, Tensor& result, const Sizes& sizes) {
  store_elements(evaluate(values.values, sizes).data(), result.size(), result.type(),
                 result.data());
}

void run(const op::Reshape& /*reshape*/, Inputs inputs, Tensor& result, const Sizes& /*sizes*/) {
  copy_elements(inputs[0], 0, result, 0, result.size());
}

void run(const op::Transpose& transpose, Inputs inputs, Tensor& result, const Sizes& /*sizes*/) {
  const Ints dense = dense_strides(inputs[0].shape());
  Ints strides;
  for (const int axis : transpose.order) strides.push_back(dense[axis]);
  copy_strided(inputs[0], 0, strides, result);
}

void run(const op::Broadcast& /*broadcast*/, Inputs inputs, Tensor& result,
         const Sizes& /*sizes*/) {
  copy_strided(inputs[0], 0, broadcast_strides(inputs[0].shape()), result);
}

void run(const op::Slice& slice, Inputs inputs, Tensor& result, const Sizes& sizes) {
  const auto [offset, strides] =
      locate(evaluate(slice.starts, sizes), slice.steps, result.shape(), inputs[0].shape());
  copy_strided(inputs[0], offset, strides, result);
}

void run(const op::Assign& assign, Inputs inputs, Tensor& result, const Sizes& sizes) {
  const Tensor& update = inputs[1];
  copy_elements(inputs[0], 0, result, 0, result.size());
  if (update.size() == 0) return;
  const auto [offset, strides] =
      locate(evaluate(assign.starts, sizes), assign.steps, update.shape(), result.shape());
  for (std::int64_t i = 0; i < update.size(); ++i)
    copy_elements(update, i, result, offset + offset_at(i, update.shape(), strides), 1);
}

void run(const op::Concat& concat, Inputs inputs, Tensor& result, const Sizes& /*sizes*/) {
  const std::int64_t row = inner_count(result, concat.axis - 1);
  parallel_for(result.size() / row, row, [&](std::int64_t outer) {
    std::int64_t place = outer * row;
    for (const Tensor& part : inputs) {
      const std::int64_t count = inner_count(part, concat.axis - 1);
      copy_elements(part, outer * count, result, place, count);
      place += count;
    }
  });
}

void run(const op::Pad& pad, Inputs inputs, Tensor& result, const Sizes& sizes) {
  const Ints before = evaluate(pad.before, sizes);
  const Ints strides = dense_strides(inputs[0].shape());
  for (std::int64_t position = 0; position < result.size(); ++position) {
    std::int64_t offset = 0;
    std::int64_t rest = position;
    bool is_inside = true;
    for (std::size_t axis = before.size(); is_inside && axis-- > 0; rest /= result.shape()[axis]) {
      const std::int64_t index = rest % result.shape()[axis] - before[axis];
      is_inside = index >= 0 && index < inputs[0].shape()[axis];
      offset += is_inside ? index * strides[axis] : 0;
    }
    copy_elements(inputs[is_inside ? 0 : 1], is_inside ? offset : 0, result, position, 1);
  }
}

void run(const op::Gather& gather, Inputs inputs, Tensor& result, const Sizes& /*sizes*/) {
  const auto indices = inputs[1].values<std::int64_t>();
  const std::int64_t count = std::ssize(indices);
  const std::int64_t extent = inputs[0].shape()[gather.axis];
  const std::int64_t inner = inner_count(inputs[0], gather.axis);
  parallel_for(result.size() / inner, inner, [&](std::int64_t row) {
    const std::int64_t index = in_range(indices[row % count], extent);
    copy_elements(inputs[0], (row / count * extent + index) * inner, result, row * inner, inner);
  });
}

void run(const op::Scatter& scatter, Inputs inputs, Tensor& result, const Sizes& /*sizes*/) {
  if (inputs[0].data() != result.data()) copy_elements(inputs[0], 0, result, 0, result.size());
  const std::int64_t width = result.shape()[1];
  const auto rows = inputs[1].values<std::int64_t>();
  for (std::int64_t update = 0; update < std::ssize(rows); ++update) {
    const std::int64_t place = in_range(rows[update], result.shape()[0]) * width;
    if (!scatter.combine) {
      copy_elements(inputs[2], update * width, result, place, width);
      continue;
    }
    const std::array<const void*, 2> operands{element(result, place),
                                              element(inputs[2], update * width)};
    std::ignore = apply(combiner(*scatter.combine), result.type(), operands, result.type(),
                        element(result, place), width);
  }
}

}  // namespace tinforge::reference
