#pragma once

#include "frontend/onnx/import/call.hpp"

/// What convolutions and pools share. Tensors here have their channels first, as in ONNX.
namespace tinforge::importer {

/// A list attribute with `count` values from `lowest` to 2^30, all `lowest` if it is absent.
Ints window_list(const Call& n, std::string_view name, std::size_t count, std::int64_t lowest);

struct PaddedWindow : Window {
  Shape pads_after;
  bool may_overhang = false;  ///< Whether it may be larger than the padded input.
};

/// From the attributes strides, dilations, pads, auto_pad and ceil_mode, for these spatial sizes.
/// A pool may be larger than its padded input. As in ONNX Runtime, it then has one output if it is
/// larger by less than a stride, and otherwise none, up to twice that.
PaddedWindow window_of(const Call& n, const Shape& input, const Ints& kernel, bool is_pool = false);
Shape spatial_sizes(Expr x);
/// The spatial sizes of weights, which must be fixed.
Ints kernel_of(const Call& n, Expr weights);
/// The input position of each tap along one spatial axis, as [output, kernel].
Expr tap_positions(Region& region, const Window& window, int axis);

Expr convolve(Expr x, Expr weights, const Window& window, std::int64_t groups);
/// With the node's window and groups.
Expr convolve(const Call& n, Expr x, Expr weights);
/// Adds a vector, if there is one, along the channels.
Expr with_bias(Expr x, Expr bias);

}  // namespace tinforge::importer
