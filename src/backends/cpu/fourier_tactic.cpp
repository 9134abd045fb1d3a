// Stockham's mixed-radix FFT, on a block of rows at once so that the inner loops run along the
// rows. A length with a large prime factor becomes a convolution of a power of two, by Bluestein's
// algorithm. It works in float64: a term near 0 is a difference of large ones.

#include <algorithm>
#include <array>
#include <bit>
#include <complex>
#include <numbers>
#include <optional>
#include <vector>

#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {
namespace {

using Complex = std::complex<double>;

// Element i of row r lies at i * rows + r.
struct Signals {
  double* real;
  double* imaginary;

  Signals operator+(std::int64_t offset) const { return {real + offset, imaginary + offset}; }
  void set(std::int64_t i, double x, double y, Complex factor) const {
    real[i] = x * factor.real() - y * factor.imag();
    imaginary[i] = x * factor.imag() + y * factor.real();
  }
};

// exp(-2 pi i step / period), exact at the quarter turns.
Complex root_of_unity(std::int64_t step, std::int64_t period) {
  constexpr std::array<Complex, 4> kQuarters{{{1, 0}, {0, -1}, {-1, 0}, {0, 1}}};
  const double rest = static_cast<double>(4 * step % period) / static_cast<double>(period);
  return kQuarters[4 * step / period % 4] * std::polar(1.0, -std::numbers::pi / 2 * rest);
}

class Stockham {
 public:
  static bool suits(std::int64_t length) { return radices_of(length).has_value(); }

  explicit Stockham(std::int64_t length) : radices_(radices_of(length).value()), roots_(length) {
    for (std::int64_t i = 0; i < length; ++i) roots_[i] = root_of_unity(i, length);
  }

  std::int64_t length() const { return std::ssize(roots_); }

  // Leaves the forward transform in `x`, which may have changed places with `spare`.
  void run(Signals& x, Signals& spare, std::int64_t rows) const {
    std::int64_t done = 1;
    for (const std::int64_t radix : radices_) {
      const std::int64_t rest = length() / done / radix;
      const std::int64_t width = done * rows;
      for (std::int64_t j = 0; j < rest; ++j) {
        const Butterfly one{x + j * width, rest * width, spare + j * radix * width, width,
                            j * done};
        radix == 4 ? four(one) : any(one, radix);
      }
      std::swap(x, spare);
      done *= radix;
    }
  }

 private:
  static constexpr std::int64_t kLargestRadix = 23;

  struct Butterfly {
    Signals from;
    std::int64_t stride;
    Signals to;
    std::int64_t width;
    std::int64_t turn;  // Output k is multiplied by root k * turn.
  };

  static std::optional<Ints> radices_of(std::int64_t length) {
    Ints radices;
    for (; length % 4 == 0; length /= 4) radices.push_back(4);
    for (std::int64_t radix = 2; radix <= kLargestRadix; ++radix) {
      for (; length % radix == 0; length /= radix) radices.push_back(radix);
    }
    return length == 1 ? std::optional(radices) : std::nullopt;
  }

  void four(const Butterfly& b) const {
    const Complex first = roots_[b.turn];
    const Complex second = roots_[2 * b.turn];
    const Complex third = roots_[3 * b.turn];
    const Signals to = b.to;
    const double* x = b.from.real;
    const double* y = b.from.imaginary;
    const std::int64_t stride = b.stride;
    const std::int64_t width = b.width;
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i) {
      const double even_x = x[i] + x[i + 2 * stride];
      const double even_y = y[i] + y[i + 2 * stride];
      const double odd_x = x[i + stride] + x[i + 3 * stride];
      const double odd_y = y[i + stride] + y[i + 3 * stride];
      const double even_dx = x[i] - x[i + 2 * stride];
      const double even_dy = y[i] - y[i + 2 * stride];
      const double odd_dx = x[i + stride] - x[i + 3 * stride];
      const double odd_dy = y[i + stride] - y[i + 3 * stride];
      to.real[i] = even_x + odd_x;
      to.imaginary[i] = even_y + odd_y;
      to.set(i + width, even_dx + odd_dy, even_dy - odd_dx, first);
      to.set(i + 2 * width, even_x - odd_x, even_y - odd_y, second);
      to.set(i + 3 * width, even_dx - odd_dy, even_dy + odd_dx, third);
    }
  }

  void any(const Butterfly& b, std::int64_t radix) const {
    const std::int64_t width = b.width;
    const std::int64_t step = length() / radix;
    for (std::int64_t k = 0; k < radix; ++k) {
      const Signals to = b.to + k * width;
      std::fill_n(to.real, width, 0.0);
      std::fill_n(to.imaginary, width, 0.0);
      for (std::int64_t term = 0, root = k * b.turn; term < radix; ++term) {
        const Signals from = b.from + term * b.stride;
        const double cosine = roots_[root].real();
        const double sine = roots_[root].imag();
#pragma omp simd
        for (std::int64_t i = 0; i < width; ++i) {
          to.real[i] += from.real[i] * cosine - from.imaginary[i] * sine;
          to.imaginary[i] += from.real[i] * sine + from.imaginary[i] * cosine;
        }
        root += k * step;
        if (root >= length()) root -= length();
      }
    }
  }

  Ints radices_;
  std::vector<Complex> roots_;
};

class FourierLauncher final : public Launcher {
 public:
  FourierLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : rows_(layer.inputs[0].shape[0].evaluate(sizes)),
        length_(layer.inputs[0].shape[1].evaluate(sizes)),
        parts_(layer.inputs[0].shape[2].value()),
        terms_(layer.anchor_type.shape[1].evaluate(sizes)),
        is_wide_(layer.anchor_type.dtype == DataType::float64),
        sign_(layer.as<op::Fourier>()->is_inverse ? -1 : 1),
        fft_(Stockham::suits(length_)
                 ? length_
                 : static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * length_ - 1))),
        block_rows_(std::clamp<std::int64_t>(kBlockElements / fft_.length(), 1,
                                             std::min(rows_, kMostBlockRows))),
        team_(rows_ == block_rows_
                  ? Team(1)
                  : team.sized_for(static_cast<double>(rows_ * fft_.length()) * kWorkPerElement)) {
    workspace_.add<double>(4 * part_size());
    if (fft_.length() != length_) prepare_chirp();
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    team_.run(ceil_div(rows_, block_rows_), args.scratch, workspace_.bytes(),
              [&](std::int64_t block, std::byte* workspace) {
                auto* memory = part_of<double>(workspace, 0);
                is_wide_ ? run_block<double>(block * block_rows_, args, memory)
                         : run_block<float>(block * block_rows_, args, memory);
              });
  }

 private:
  static constexpr std::int64_t kBlockElements = 4096;
  static constexpr std::int64_t kMostBlockRows = 16;
  static constexpr double kWorkPerElement = 32;

  // The extra line keeps the four parts from starting on the same cache sets.
  std::int64_t part_size() const { return fft_.length() * block_rows_ + 8; }

  void prepare_chirp() {
    const std::int64_t size = fft_.length();
    std::vector<double> memory(4 * size);
    Signals x{memory.data(), memory.data() + size};
    Signals spare = x + 2 * size;
    for (std::int64_t i = 0, square = 0; i < length_; ++i) {
      chirp_.push_back(root_of_unity(square, 2 * length_));
      for (const std::int64_t place : {i, (size - i) % size})
        x.set(place, 1 / static_cast<double>(size), 0, std::conj(chirp_[i]));
      square = (square + 2 * i + 1) % (2 * length_);
    }
    fft_.run(x, spare, 1);
    for (std::int64_t i = 0; i < size; ++i) filter_.emplace_back(x.real[i], x.imaginary[i]);
  }

  static void multiply(Signals x, const std::vector<Complex>& factors, std::int64_t rows) {
    for (std::int64_t i = 0, at = 0; i < std::ssize(factors); ++i) {
      for (const std::int64_t end = at + rows; at < end; ++at)
        x.set(at, x.real[at], x.imaginary[at], factors[i]);
    }
  }

  void convolve(Signals& x, Signals& spare, std::int64_t rows) const {
    multiply(x, chirp_, rows);
    for (double* part : {x.real, x.imaginary})
      std::fill(part + length_ * rows, part + fft_.length() * rows, 0.0);
    fft_.run(x, spare, rows);
    multiply(x, filter_, rows);
    // With its two parts exchanged, a signal's forward transform is its inverse one.
    std::swap(x.real, x.imaginary);
    fft_.run(x, spare, rows);
    std::swap(x.real, x.imaginary);
    multiply(x, chirp_, rows);
  }

  // The inverse is the conjugate of the conjugate's transform.
  template <class Real>
  void run_block(std::int64_t first, const LaunchArgs& args, double* memory) const {
    const std::int64_t rows = std::min(block_rows_, rows_ - first);
    Signals x{memory, memory + part_size()};
    Signals spare = x + 2 * part_size();
    const Real* input = static_cast<const Real*>(args.inputs[0]) + first * length_ * parts_;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t i = 0; i < length_; ++i, input += parts_) {
        x.real[i * rows + row] = input[0];
        x.imaginary[i * rows + row] = parts_ == 2 ? sign_ * input[1] : 0;
      }
    }
    chirp_.empty() ? fft_.run(x, spare, rows) : convolve(x, spare, rows);
    Real* output = static_cast<Real*>(args.output) + first * terms_ * 2;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t i = 0; i < terms_; ++i, output += 2) {
        output[0] = static_cast<Real>(x.real[i * rows + row]);
        output[1] = static_cast<Real>(sign_ * x.imaginary[i * rows + row]);
      }
    }
  }

  std::int64_t rows_;
  std::int64_t length_;
  std::int64_t parts_;
  std::int64_t terms_;
  bool is_wide_;
  double sign_;
  Stockham fft_;
  std::int64_t block_rows_;
  Team team_;
  WorkspaceLayout workspace_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
};

}  // namespace

std::unique_ptr<Tactic> make_fourier_tactic(const Layer& layer, Team team) {
  return std::make_unique<PlainTactic<FourierLauncher>>(layer, team);
}

}  // namespace tinforge::cpu
