#include "accuracy/samples.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/bytes.hpp"
#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostBytesInMemory = 64 << 20;

std::string temporary_folder() {
  const char* named = std::getenv("TMPDIR");
  return named == nullptr || *named == '\0' ? "/tmp" : named;
}

[[noreturn]] void fail_in_file() {
  fail<FileError>("cannot keep the samples in '{}' (TMPDIR): {}", temporary_folder(),
                  std::strerror(errno));
}

// `move` is pread or pwrite, which may do only a part.
void transfer(const auto& move, int file, const Tensor& tensor, std::int64_t offset) {
  auto* data = static_cast<char*>(const_cast<void*>(tensor.data()));
  for (std::int64_t done = 0, size = std::ssize(bytes_of(tensor)); done < size;) {
    const std::int64_t count = move(file, data + done, size - done, offset + done);
    if (count <= 0 && errno != EINTR) fail_in_file();
    done += std::max<std::int64_t>(count, 0);
  }
}

void check_shapes(const TensorMap& tensors, const Ports& inputs) {
  const std::vector<Tensor> ordered = order_inputs(inputs, tensors);
  for (std::size_t i = 0; i < inputs.size(); ++i) check_shape(inputs[i], ordered[i].shape());
}

}  // namespace

Samples Samples::collect(const SampleSource& source, const Ports& inputs,
                         std::string_view subject) {
  Samples samples;
  source([&](const TensorMap& tensors) {
    try {
      check_shapes(tensors, inputs);
      for (const auto& [name, tensor] : tensors) samples.note_values(name, tensor);
    } catch (const InputError& error) {
      fail<InputError>("{}, sample {}: {}", subject, samples.size() + 1, error.what());
    }
    for (const auto& [name, tensor] : tensors) {
      samples.digest_ = tinforge::digest(samples.digest_ + to_string(tensor.shape()) +
                                         tinforge::digest(bytes_of(tensor)));
    }
    samples.add(tensors);
  });
  if (samples.size() == 0) fail<InputError>("{} has no samples", subject);
  return samples;
}

void Samples::note_values(const std::string& input, const Tensor& tensor) {
  if (!is_float(tensor.type())) return;
  const Tensor floats = converted(tensor, DataType::float32);
  Moments moments = moments_[input];
  for (const float x : floats.values<float>()) {
    if (std::isnan(x)) fail<InputError>("input '{}' holds a NaN", input);
    if (std::isinf(x)) continue;
    moments = {moments.count + 1, moments.sum + x, moments.squares + double{x} * x,
               std::min(moments.least, x), std::max(moments.greatest, x)};
  }
  moments_[input] = moments;
}

InputIntervals Samples::intervals() const {
  InputIntervals intervals;
  for (const auto& [name, moments] : moments_) {
    if (moments.count == 0) continue;
    const double mean = moments.sum / moments.count;
    const double variance = std::max(moments.squares / moments.count - mean * mean, 0.0);
    const double reach = std::sqrt(3 * variance);
    intervals[name] = {static_cast<float>(std::max<double>(mean - reach, moments.least)),
                       static_cast<float>(std::min<double>(mean + reach, moments.greatest))};
  }
  return intervals;
}

void Samples::add(const TensorMap& tensors) {
  auto& sample = samples_.emplace_back();
  for (const auto& [name, tensor] : tensors) {
    Stored& stored = sample[name] = {tensor.type(), tensor.shape()};
    if (memory_bytes_ + tensor.bytes() > kMostBytesInMemory) {
      stored.offset = spill(tensor);
    } else {
      stored.in_memory = copy_of(tensor);
      memory_bytes_ += tensor.bytes();
    }
  }
}

std::int64_t Samples::spill(const Tensor& tensor) {
  if (!file_) {
    std::string path = temporary_folder() + "/tinforge-samples-XXXXXX";
    const int file = mkostemp(path.data(), O_CLOEXEC);
    if (file < 0) fail_in_file();
    file_ = std::make_shared<Descriptor>(file);
    unlink(path.c_str());
  }
  transfer(pwrite, file_->get(), tensor, file_bytes_);
  return std::exchange(file_bytes_, file_bytes_ + std::ssize(bytes_of(tensor)));
}

TensorMap Samples::at(std::size_t index) const {
  TensorMap tensors;
  for (const auto& [name, stored] : samples_.at(index)) {
    tensors[name] =
        stored.offset < 0 ? stored.in_memory : uninitialised_tensor(stored.type, stored.shape);
    if (stored.offset >= 0) transfer(pread, file_->get(), tensors[name], stored.offset);
  }
  return tensors;
}

ShapeMap Samples::shapes_of(std::size_t index) const {
  ShapeMap shapes;
  for (const auto& [name, stored] : samples_.at(index)) shapes[name] = stored.shape;
  return shapes;
}

}  // namespace tinforge
