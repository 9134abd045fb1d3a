// Complex numbers are a last axis of size 2 here, or 1 if they are real.
#include <cmath>
#include <numbers>
#include <numeric>

#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

using enum DataType;

constexpr double kTurn = 2 * std::numbers::pi;
// Longer transforms are split, since the matrix of a direct one grows with the square.
constexpr std::int64_t kLongestDirect = 256;
// Frames are gathered in blocks of at least so many samples, or else sample by sample.
constexpr std::int64_t kShortestBlock = 16;

// cos and sin of sign * 2 pi j k / period, for j below `rows` and k below `columns`.
std::pair<Expr, Expr> twiddles(Expr like, const Dim& rows, const Dim& columns, const Dim& period,
                               int sign) {
  Region& region = like.region();
  const Expr angles = region.positions(period).cast(float64) * (sign * kTurn) / period;
  const Expr steps = region.positions(rows, 0, 2) * region.positions(columns, 1, 2) % period;
  return {angles.apply(Opcode::cos).cast(like.dtype()).take(0, steps),
          angles.apply(Opcode::sin).cast(like.dtype()).take(0, steps)};
}

std::int64_t balanced_factor(const Dim& length) {
  if (!length.is_constant() || length.value() <= kLongestDirect) return 1;
  auto factor = static_cast<std::int64_t>(std::sqrt(length.value()));
  while (length.value() % factor != 0) --factor;
  return factor;
}

// The first `count` terms of the transform of [..., length, 1 or 2].
Expr transform(Expr x, const Dim& count, int sign) {
  const Dim& length = x.dim(-2);
  const std::int64_t factor = balanced_factor(length);
  if (factor == 1) {
    const auto [c, s] = twiddles(x, length, count, length, sign);
    const Expr matrix = stack({stack({c, s}, 2), stack({-s, c}, 2)}, 1).slice(1, 0, x.dim(-1));
    const Expr rows = x.reshape({x.count(0, x.rank() - 2), length * x.dim(-1)});
    Shape shape(x.shape().begin(), x.shape().end() - 2);
    shape.insert(shape.end(), {count, 2});
    return matmul(rows, matrix.reshape({rows.dim(1), count * 2})).reshape(shape);
  }
  // A step of Cooley and Tukey's algorithm.
  const Dim other = floor_div(length, factor);
  const Expr inner = transform(x.split_axis(-2, {factor, other}).move_axis(-2, -3), factor, sign);
  const auto [c, s] = twiddles(x, other, factor, length, sign);
  const Expr real = inner.at(-1, 0);
  const Expr imaginary = inner.at(-1, 1);
  const Expr turned = stack({real * c - imaginary * s, real * s + imaginary * c}, -1);
  return transform(turned.move_axis(-2, -3), other, sign)
      .move_axis(-2, -3)
      .merge_axes(-3, 2)
      .slice(-2, 0, count);
}

Expr as_complex(Expr x) {
  const std::int64_t parts = fixed_size(x.region(), x.dim(-1), "whether the signal is complex");
  if (parts != 1 && parts != 2) fail<ModelError>("the last axis must have size 1 or 2");
  return x;
}

// Where no kernel claims it, in float64: a term near 0 is a difference of large ones.
Expr spectrum(Expr x, bool is_one_sided, int sign) {
  const Dim count = is_one_sided ? floor_div(x.dim(-2), 2) + 1 : x.dim(-2);
  const op::Fourier fourier{count, sign > 0};
  const Expr rows = x.reshape({x.count(0, x.rank() - 2), x.dim(-2), x.dim(-1)});
  if (is_static({x.dim(-1)}) && is_claimed(x.region(), fourier, {rows})) {
    Shape shape(x.shape().begin(), x.shape().end() - 2);
    shape.insert(shape.end(), {count, 2});
    return emit(fourier, {rows}).reshape(shape);
  }
  return transform(x.cast(float64), count, sign).cast(x.dtype());
}

// The real signal that has this half of a spectrum, times its length.
Expr from_half_spectrum(Expr half, const Dim& length) {
  const Dim kept = floor_div(length, 2) + 1;
  const Expr terms = half.region().positions(length, 0, 2);
  const Expr copies =
      select(equal(terms, 0) | equal(terms * 2, length), 1, half.region().number(half.dtype(), 2));
  const Expr padded = half.pad(-2, 0, kept - half.dim(-2)).pad(-2, 0, length - kept);
  return spectrum(padded * copies, false, 1).slice(-1, 0, 1);
}

Items dft(Call& n) {
  const std::int64_t given =
      n.has(2) ? fixed_integer(n[2], "the axis") : n.integer("axis", n.opset() < 20 ? 1 : -2);
  const int axis = normal_axis(given, n[0].rank());
  if (axis == n[0].rank() - 1) fail<ModelError>("the last axis holds the complex parts");
  const Expr x = as_complex(n[0]).move_axis(axis, -2);
  const bool is_inverse = n.flag("inverse");
  const bool from_half = is_inverse && n.flag("onesided");
  const Dim length = n.has(1) ? read_size(n[1]) : from_half ? x.dim(-2) * 2 - 2 : x.dim(-2);
  n.region().require(1, Relation::at_most, length, "the length must be positive");
  const Expr y = from_half ? from_half_spectrum(x, length)
                           : spectrum(x.pad(-2, 0, length - x.dim(-2)), n.flag("onesided"),
                                      is_inverse ? 1 : -1);
  return {(is_inverse ? y / length : y).move_axis(-2, axis)};
}

// [batch, samples, parts] as [batch, frames, length, parts], times the window if there is one.
// Frames start and end at multiples of gcd(step, length), so such a block needs only one index.
Expr windowed_frames(Expr signal, const Dim& step, const Dim& length, Expr window) {
  Region& region = signal.region();
  const Dim count = floor_div(signal.dim(1) - length, step) + 1;
  const std::int64_t block = is_static({step, length}) ? std::gcd(step.value(), length.value()) : 1;
  if (block < kShortestBlock) {
    const Expr frames =
        signal.take(1, region.positions(count, 0, 2) * step + region.positions(length));
    return window ? frames * window.unsqueeze(1) : frames;
  }
  const Dim hop = floor_div(step, block);
  const Dim span = floor_div(length, block);
  const Dim used = (count - 1) * hop + span;
  const Expr frames = signal.slice(1, 0, used * block)
                          .split_axis(1, {used, block})
                          .take(1, region.positions(count, 0, 2) * hop + region.positions(span));
  return (window ? frames * window.reshape({span, block, 1}) : frames).merge_axes(2, 2);
}

Items stft(Call& n) {
  Region& region = n.region();
  const Expr signal = as_complex(n[0].rank() == 2 ? n[0].unsqueeze(2) : n[0].of_rank(3));
  const Dim step = read_size(n[1]);
  const Dim length = n.has(2) ? n[2].of_rank(1).dim(0) : n.has(3) ? read_size(n[3]) : signal.dim(1);
  if (n.has(2) && n.has(3)) {
    region.require(read_size(n[3]), Relation::equal, length,
                   "frame_length must be the window's length");
  }
  region.require(1, Relation::at_most, min(step, length),
                 "a frame's step and length must be positive");
  region.require(length, Relation::at_most, signal.dim(1), "the signal is shorter than a frame");
  const Expr frames = windowed_frames(signal, step, length, n.has(2) ? n[2] : Expr());
  return {spectrum(frames, n.flag("onesided", true), -1)};
}

Items cosine_window(Call& n, double a0, double a1, double a2) {
  const Dim size = read_size(n[0]);
  const Dim period = max(n.flag("periodic", true) ? size : size - 1, 1);
  const Expr angle = n.region().positions(size).cast(float64) * kTurn / period;
  const Expr window = a0 - angle.apply(Opcode::cos) * a1 + (angle * 2).apply(Opcode::cos) * a2;
  return {window.cast(n.type("output_datatype", float32))};
}

Items hann_window(Call& n) { return cosine_window(n, 0.5, 0.5, 0); }

Items hamming_window(Call& n) {
  if (n.opset() < 29) return cosine_window(n, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(n, n.real("alpha", 0.54), n.real("beta", 0.46), 0);
}

Items blackman_window(Call& n) { return cosine_window(n, 0.42, 0.5, 0.08); }

Items mel_weight_matrix(Call& n) {
  Region& region = n.region();
  const Dim bands = read_size(n[0]);
  const Dim length = read_size(n[1]);
  const auto number = [&](int input) { return n[input].scalar().cast(float64); };
  // The mel scale's constant factor cancels out.
  const Expr low = ln(1 + number(3) / 700);
  const Expr step = (ln(1 + number(4) / 700) - low) / (bands + 2);
  const Expr hertz = (exp(region.positions(bands + 2).cast(float64) * step + low) - 1) * 700;
  const Expr edges = floor(hertz * (length + 1) / number(2));
  const Expr left = edges.slice(0, 0, bands);
  const Expr center = edges.slice(0, 1, bands);
  const Expr right = edges.slice(0, 2, bands);
  const Expr bin = region.positions(floor_div(length, 2) + 1, 0, 2).cast(float64);
  const Expr slope =
      select(bin < center, (bin - left) / (center - left), (right - bin) / (right - center));
  return {
      select(equal(bin, center), 1, maximum(slope, 0)).cast(n.type("output_datatype", float32))};
}

}  // namespace

Operators signal_operators() {
  constexpr std::string_view kWindow = "output_datatype periodic";
  return {
      {"BlackmanWindow", 1, blackman_window, kWindow},
      {"DFT", 3, in_float32<dft>, "axis inverse onesided"},
      {"HammingWindow", 1, hamming_window, "alpha beta output_datatype periodic"},
      {"HannWindow", 1, hann_window, kWindow},
      {"MelWeightMatrix", 5, mel_weight_matrix, "output_datatype"},
      {"STFT", 4, in_float32<stft>, "onesided"},
  };
}

}  // namespace tinforge::importer
