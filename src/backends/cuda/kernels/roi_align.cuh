// RoiAlign, channels last. A thread takes a vector of channels of one bin, and reads the four
// pixels around each sample. A pixel whose weight is 0 adds 0, whatever it holds.

// The two rows or columns around a sample.
struct Taps {
  i64 index[2];
  float weight[2];
};

struct Bin {
  float start, width, samples;
  i64 extent;

  INLINE Bin(const float* bins, int bin, i64 size)
      : start(op::add(bins[0], op::mul(float(bin), bins[1]))),
        width(bins[1]),
        samples(bins[2]),
        extent(size) {}

  INLINE Taps taps(int sample) const {
    const float at = op::add(start, op::mul(float(sample) + 0.5f, width) / samples);
    if (!(extent > 0 && at >= -1 && at <= float(extent))) return {};
    const float place = fminf(fmaxf(at, 0.f), float(extent) - 1), fraction = place - floorf(place);
    const i64 below = smaller(i64(place), extent - 1);
    return {{below, below + (below + 1 < extent)}, {1 - fraction, fraction}};
  }
};

INLINE void align_regions(const Args& a) {
  const i64 item = i64(blockIdx.x) * 256 + threadIdx.x, vectors = channels(a) / kWidth;
  const i64 bin = item / vectors, region = bin / kColumns / kRows;
  if (region >= regions(a)) return;
  const Bin rows(a.in2 + region * 6, bin / kColumns % kRows, height(a));
  const Bin columns(a.in2 + region * 6 + 3, bin % kColumns, width(a));
  const float* image =
      a.in0 + a.in1[region] * height(a) * width(a) * channels(a) + (item - bin * vectors) * kWidth;
  const float samples = rows.samples * columns.samples;
  float result[kWidth];
  EACH(v, kWidth) result[v] = kIsMax ? from_bits<float>(0xFF800000) : 0.f;
  for (int row = 0; samples > 0 && row < rows.samples; ++row) {
    const Taps y = rows.taps(row);
    for (int column = 0; column < columns.samples; ++column) {
      const Taps x = columns.taps(column);
      Packet<float, kWidth> pixels[4];
      EACH(i, 4) {
        pixels[i] =
            load_if<kWidth>(y.weight[i / 2] != 0 && x.weight[i % 2] != 0,
                            image + (y.index[i / 2] * width(a) + x.index[i % 2]) * channels(a));
      }
      EACH(i, 4)
        EACH(v, kWidth) {
          const float term = y.weight[i / 2] * x.weight[i % 2] * pixels[i][v];
          result[v] = kIsMax ? op::max(result[v], term) : result[v] + term;
        }
    }
  }
  EACH(v, kWidth) result[v] = !(samples > 0) ? 0.f : kIsMax ? result[v] : result[v] / samples;
  store(a.out + item * kWidth, result);
}
