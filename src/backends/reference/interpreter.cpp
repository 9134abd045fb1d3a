#include "backends/reference/interpreter.hpp"

#include <cstring>

#include "base/convert.hpp"
#include "ir/reference/kernels.hpp"

namespace tinforge {
namespace {

using enum Instruction::Kind;
using reference::element;

// Holds every step's values for all points at once, as [rows, row length].
class Interpreter {
 public:
  Interpreter(const Layer& layer, const Sizes& sizes, const LaunchArgs& args)
      : layer_(layer),
        program_(layer.program.value()),
        sizes_(sizes),
        args_(args),
        extents_(evaluate(program_.extents, sizes)) {
    const std::size_t outer = extents_.size() - program_.row_axes;
    rows_ = element_count(std::span(extents_).first(outer));
    length_ = element_count(std::span(extents_).subspan(outer));
    // An empty row is still reduced and stored: it gets one point, whose loads read nothing.
    for (std::int64_t& extent : std::span(extents_).subspan(outer))
      extent = length_ > 0 ? extent : 1;
    varies_ = varies_along(program_, static_cast<int>(outer), program_.rank());
  }

  void run() {
    for (const Instruction& step : program_.steps) values_.push_back(values_of(step));
    store(values_.back(), program_.store, layer_.outputs[0].dtype, args_.output);
    for (std::size_t i = 0; i < program_.extra_stores.size(); ++i) {
      const auto& [step, place] = program_.extra_stores[i];
      store(values_[step], place, layer_.outputs[i + 1].dtype, args_.more_outputs[i]);
    }
  }

 private:
  void store(const Tensor& values, const Affine& place, DataType type, void* output) const {
    const Tensor result = values.type() == type ? values : converted(values, type);
    const Ints addresses = positions(place);
    const std::int64_t stride = program_.stores_per_row ? width() : 1;
    for (std::int64_t point = 0; point < result.size(); point += stride) {
      std::memcpy(static_cast<std::byte*>(output) + addresses[point] * width_of(type),
                  element(result, point), size_of(type));
    }
  }

  std::int64_t width() const { return std::max<std::int64_t>(length_, 1); }
  bool is_void() const { return length_ == 0 && varies_[values_.size()]; }

  Ints positions(const Affine& affine) const {
    const Ints strides = evaluate(affine.strides, sizes_);
    Ints result(rows_ * width(), affine.offset.evaluate(sizes_));
    for (std::int64_t point = 0; point < std::ssize(result); ++point) {
      result[point] += reference::offset_at(point, extents_, strides);
    }
    return result;
  }

  Tensor spread(const Tensor& source, const Ints& strides) const {
    Tensor result = uninitialised_tensor(source.type(), {rows_, width()});
    copy_strided(source, 0, strides, result);
    return result;
  }

  Tensor values_of(const Instruction& step) const {
    const Ints shape{rows_, width()};
    if (is_void()) return {step.type, shape};
    switch (step.kind) {
      case constant: return spread(step.value, {0, 0});
      case index: return integer_tensor(step.type, shape, positions(step.affine));
      case in_range: {
        Ints inside = positions(step.affine);
        const std::int64_t limit = step.limit.evaluate(sizes_);
        for (std::int64_t& at : inside) at = at >= 0 && at < limit ? 1 : 0;
        return integer_tensor(step.type, shape, inside);
      }
      case load: return loaded(step);
      case reduce: return reduced(step);
      default: return computed(step);
    }
  }

  Tensor loaded(const Instruction& step) const {
    const DataType stored = layer_.inputs[step.input].dtype;
    const auto* base = static_cast<const std::byte*>(args_.inputs[step.input]);
    const Ints addresses = positions(step.affine);
    Tensor result(stored, {rows_, width()});
    for (std::int64_t point = 0; point < result.size(); ++point) {
      const bool is_guarded = step.guard != Instruction::kNone;
      if (is_guarded && values_[step.guard].values<std::uint8_t>()[point] == 0) continue;
      std::int64_t at = addresses[point];
      if (step.offset != Instruction::kNone)
        at += values_[step.offset].values<std::int64_t>()[point];
      std::memcpy(element(result, point), base + at * width_of(stored), size_of(stored));
    }
    return stored == step.type ? result : converted(result, step.type);
  }

  Tensor reduced(const Instruction& step) const {
    if (length_ == 0) return spread(identity_of(step.reduction, step.type), {0, 0});
    Tensor totals = uninitialised_tensor(step.type, {rows_, 1});
    run_reference(op::Reduce{step.reduction, {1}}, {&values_[step.operands[0]], 1}, totals, {});
    return spread(totals, {1, 0});
  }

  Tensor computed(const Instruction& step) const {
    std::vector<const void*> operands;
    operands.reserve(step.operands.size());
    for (const int operand : step.operands) operands.push_back(values_[operand].data());
    Tensor result = uninitialised_tensor(step.type, {rows_, width()});
    const DataType type = program_.steps[step.operands.back()].type;
    if (!apply(step.opcode, type, operands, step.type, result.data(), result.size())) {
      args_.report(step.opcode);
    }
    return result;
  }

  const Layer& layer_;
  const Program& program_;
  const Sizes& sizes_;
  const LaunchArgs& args_;
  Ints extents_;
  std::int64_t rows_ = 0;
  std::int64_t length_ = 0;
  std::vector<bool> varies_;
  std::vector<Tensor> values_;
};

}  // namespace

void interpret(const Layer& layer, const Sizes& sizes, const LaunchArgs& args) {
  Interpreter(layer, sizes, args).run();
}

}  // namespace tinforge
