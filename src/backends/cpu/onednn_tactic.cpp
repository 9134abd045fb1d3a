// A float32 matmul or direct convolution as a oneDNN primitive, with weights reordered at load and
// a residual as its one post-op. Any other epilogue is a second pass.

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "backends/cpu/onednn_threads.hpp"
#include "backends/cpu/program/epilogue.hpp"
#include "backends/cpu/tactics.hpp"
#include "base/error.hpp"

namespace tinforge::cpu {
namespace {

using Description = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
constexpr auto kFloat = dnnl::memory::data_type::f32;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

// A primitive is compiled for fixed sizes. Where the first axis is not fixed, the primitive is for
// one slice along it and runs for each, so a new size compiles nothing.
bool is_sliced(const Layer& layer) { return !layer.inputs[0].shape[0].is_constant(); }

Ints slice_shape(Shape shape) {
  if (!shape[0].is_constant()) shape[0] = 1;
  return evaluate(shape);
}

// oneDNN names the channels second, wherever they lie.
Ints channels_second(Ints values) {
  std::rotate(values.begin() + 1, values.end() - 1, values.end());
  return values;
}

Description image_description(const Ints& shape) {
  return {channels_second(shape), kFloat, channels_second(dense_strides(shape))};
}

Description weights_description(const Layer& layer) {
  Ints shape = evaluate(layer.inputs[1].shape);
  const auto* conv = layer.as<op::Conv>();
  if (conv == nullptr) return {shape, kFloat, dense_strides(shape)};
  if (conv->groups == 1) return image_description(shape);
  Ints strides = channels_second(dense_strides(shape));
  shape = channels_second(shape);
  shape[0] /= conv->groups;
  strides.insert(strides.begin(), shape[0] * strides[0]);
  shape.insert(shape.begin(), conv->groups);
  return {shape, kFloat, strides};
}

dnnl::primitive_desc describe_matmul(const Layer& layer, const dnnl::primitive_attr& attributes) {
  const auto dense = [](const Ints& shape) {
    return Description(shape, kFloat, dense_strides(shape));
  };
  const Ints result = slice_shape(layer.anchor_type.shape);
  Ints bias(result.size(), 1);
  bias.back() = result.back();
  return dnnl::matmul::primitive_desc(engine(), dense(slice_shape(layer.inputs[0].shape)),
                                      {evaluate(layer.inputs[1].shape), kFloat, Tag::any},
                                      layer.has_bias() ? dense(bias) : Description(), dense(result),
                                      attributes);
}

dnnl::primitive_desc describe_conv(const Layer& layer, const dnnl::primitive_attr& attributes) {
  const Window& window = layer.as<op::Conv>()->window;
  const Ints input = slice_shape(layer.inputs[0].shape);
  const Ints result = slice_shape(layer.anchor_type.shape);
  const Ints before = evaluate(window.pads_before);
  Ints gaps;
  Ints after;
  for (std::size_t axis = 0; axis < before.size(); ++axis) {
    gaps.push_back(window.dilations[axis] - 1);
    const std::int64_t reach = (result[axis + 1] - 1) * window.strides[axis] +
                               (window.kernel[axis] - 1) * window.dilations[axis] + 1;
    after.push_back(std::max<std::int64_t>(reach - input[axis + 1] - before[axis], 0));
  }
  const Description bias({result.back()}, kFloat, Tag::a);
  return dnnl::convolution_forward::primitive_desc(
      engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
      image_description(input), {weights_description(layer).get_dims(), kFloat, Tag::any},
      layer.has_bias() ? bias : Description(), image_description(result), window.strides, gaps,
      before, after, attributes);
}

// The one post-op in use is a dense residual: oneDNN's ReLU and clip turn NaN into a number.
bool fits_post_ops(const Layer& layer) {
  if (!layer.program) return true;
  const auto simple = simple_epilogue(layer);
  if (!simple || simple->residual_input == Instruction::kNone) return false;
  const Dim& columns = layer.anchor_type.shape.back();
  return simple->output.offset == 0 && simple->output.stride == columns &&
         simple->residual.offset == 0 && simple->residual.stride == columns &&
         !Destination{.low = simple->low, .high = simple->high}.clamps();
}

dnnl::primitive_desc describe(const Layer& layer, Team team) {
  make_primitives_for(team);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  if (layer.program) {
    dnnl::post_ops post_ops;
    post_ops.append_sum();
    attributes.set_post_ops(post_ops);
  }
  return layer.as<op::Conv>() != nullptr ? describe_conv(layer, attributes)
                                         : describe_matmul(layer, attributes);
}

class OnednnLauncher final : public Launcher {
 public:
  OnednnLauncher(const dnnl::primitive_desc& description, dnnl::primitive primitive,
                 int residual_input, std::int64_t slices, Team team)
      : primitive_(std::move(primitive)),
        residual_input_(residual_input),
        slices_(slices),
        threads_(team) {
    for (const auto& [name, memory] : {std::pair(DNNL_ARG_SRC, description.src_desc()),
                                       {DNNL_ARG_WEIGHTS, description.weights_desc()},
                                       {DNNL_ARG_BIAS, description.weights_desc(1)},
                                       {DNNL_ARG_DST, description.dst_desc()},
                                       {DNNL_ARG_SCRATCHPAD, description.scratchpad_desc()}}) {
      if (!memory.is_zero()) arguments_[name] = {memory, engine(), DNNL_MEMORY_NONE};
    }
    source_bytes_ = description.src_desc().get_size();
    result_bytes_ = description.dst_desc().get_size();
    scratch_bytes_ = description.scratchpad_desc().get_size();
  }

  std::size_t scratch_bytes() const override { return scratch_bytes_; }

  void launch(const LaunchArgs& args) override {
    bind(DNNL_ARG_WEIGHTS, args.inputs[1]);
    bind(DNNL_ARG_SCRATCHPAD, args.scratch);
    if (arguments_.contains(DNNL_ARG_BIAS)) bind(DNNL_ARG_BIAS, args.inputs[2]);
    if (residual_input_ != Instruction::kNone) {
      std::memcpy(args.output, args.inputs[residual_input_], slices_ * result_bytes_);
    }
    for (std::int64_t slice = 0; slice < slices_; ++slice) {
      bind(DNNL_ARG_SRC, static_cast<const std::byte*>(args.inputs[0]) + slice * source_bytes_);
      bind(DNNL_ARG_DST, static_cast<std::byte*>(args.output) + slice * result_bytes_);
      primitive_.execute(stream_, arguments_);
    }
    stream_.wait();
  }

 private:
  void bind(int name, const void* address) {
    const auto found = arguments_.find(name);
    if (found != arguments_.end()) found->second.set_data_handle(const_cast<void*>(address));
  }

  dnnl::primitive primitive_;
  std::unordered_map<int, dnnl::memory> arguments_;
  int residual_input_;
  std::int64_t slices_;
  OnednnThreads threads_;
  dnnl::stream stream_ = threads_.stream(engine());
  std::size_t source_bytes_;
  std::size_t result_bytes_;
  std::size_t scratch_bytes_;
};

class OnednnTactic final : public Tactic {
 public:
  OnednnTactic(const Layer& layer, Team team)
      : layer_(layer), team_(team), description_(describe(layer, team)) {
    if (std::string_view(description_.impl_info_str()).starts_with("ref")) {
      fail<UnsupportedError>("oneDNN has only a reference kernel for this layer");
    }
    primitive_ = dnnl::primitive(description_);
  }

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (input != 1) return std::nullopt;
    make_primitives_for(team_);
    Tensor plain = dense_weight(layer_.inputs[1], buffer);
    const auto bytes = static_cast<std::int64_t>(description_.weights_desc().get_size());
    Tensor packed(DataType::uint8, {bytes});
    dnnl::memory source(weights_description(layer_), engine(), plain.data());
    dnnl::memory target(description_.weights_desc(), engine(), packed.data());
    OnednnThreads threads(team_);
    dnnl::stream stream = threads.stream(engine());
    dnnl::reorder(source, target).execute(stream, source, target);
    stream.wait();
    return packed;
  }

  std::string packing() const override {
    const dnnl::memory::desc weights = description_.weights_desc();
    return fmt::format("onednn {} {} {}", weights.get_strides(), weights.get_inner_blks(),
                       weights.get_inner_idxs());
  }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    const std::int64_t slices = is_sliced(layer_) ? layer_.inputs[0].shape[0].evaluate(sizes) : 1;
    return std::make_unique<OnednnLauncher>(
        description_, primitive_, simple_epilogue(layer_).value().residual_input, slices, team_);
  }

 private:
  Layer layer_;
  Team team_;
  dnnl::primitive_desc description_;
  dnnl::primitive primitive_;
};

}  // namespace

bool suits_onednn(const Layer& layer) {
  constexpr std::int64_t kMostElements = std::int64_t{1} << 28;
  const Operand& input = layer.inputs[0];
  const Shape& result = layer.anchor_type.shape;
  const auto is_fixed = [](const Shape& shape) {
    const Dim size = product({shape.begin() + 1, shape.end()});
    return is_static({shape.begin() + 1, shape.end()}) && size != 0 && shape[0] != 0 &&
           element_count(slice_shape(shape)) <= kMostElements;
  };
  if (!input.is_dense() || !is_fixed(input.shape) || !is_fixed(result)) return false;
  if (!is_fixed_weight(layer.inputs[1]) || result.size() > 5) return false;
  if (const auto* conv = layer.as<op::Conv>()) return is_static(conv->window.pads_before);
  // A GEMM is sliced only into whole matrices: one row at a time would be slow at larger sizes.
  return result.size() == 2 ? !is_sliced(layer) : input.shape[0] == result[0];
}

std::unique_ptr<Tactic> make_onednn_tactic(const Layer& layer, Team team) {
  try {
    if (fits_post_ops(layer)) return std::make_unique<OnednnTactic>(layer, team);
    return with_epilogue_apart<OnednnTactic>(layer, team);
  } catch (const dnnl::error& error) {
    fail<UnsupportedError>("oneDNN: {}", error.what());
  }
}

std::string onednn_version() {
  const dnnl::version_t& version = *dnnl::version();
  return fmt::format("{}.{}.{}/{}", version.major, version.minor, version.patch,
                     static_cast<int>(dnnl::get_effective_cpu_isa()));
}

}  // namespace tinforge::cpu
