// Tensors that ONNX Runtime keeps on a GPU: their memory, and their copies.
#include "gpu_memory.hpp"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <filesystem>

namespace tinforge::ort {
namespace {

constexpr std::uint32_t kNvidia = 0x10DE;
constexpr std::size_t kSmallestBlock = 512;

// Four sizes for each power of two, so that tensors of like size share blocks.
std::size_t block_size(std::size_t bytes) {
  const std::size_t step = std::max(std::bit_floor(bytes) / 4, kSmallestBlock);
  return std::max(bytes + step - 1, step) / step * step;
}

std::optional<int> gpu_of(const OrtMemoryDevice* device) {
  const OrtEpApi& api = Ort::GetEpApi();
  const bool is_gpu = api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
                      api.MemoryDevice_GetVendorId(device) == kNvidia;
  return is_gpu ? std::optional(static_cast<int>(api.MemoryDevice_GetDeviceId(device)))
                : std::nullopt;
}

bool can_copy(const OrtDataTransferImpl* /*self*/, const OrtMemoryDevice* source,
              const OrtMemoryDevice* target) noexcept {
  const auto is_known = [](const OrtMemoryDevice* device) {
    return gpu_of(device) ||
           Ort::GetEpApi().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU;
  };
  return (gpu_of(source) || gpu_of(target)) && is_known(source) && is_known(target);
}

OrtStatus* copy_tensors(OrtDataTransferImpl* /*self*/, const OrtValue** sources, OrtValue** targets,
                        OrtSyncStream** /*streams*/, std::size_t count) noexcept {
  return guarded([&] {
    const auto where = [](const OrtValue* value) {
      return gpu_of(Ort::GetEpApi().Value_GetMemoryDevice(value));
    };
    for (std::size_t i = 0; i < count; ++i) {
      const Ort::ConstValue source(sources[i]);
      Ort::UnownedValue target(targets[i]);
      if (source.GetTensorSizeInBytes() != target.GetTensorSizeInBytes())
        throw InputError("a tensor cannot be copied into one of another size");
      GpuMemory::of(where(source).value_or(where(target).value_or(0)))
          .device()
          .copy(target.GetTensorMutableRawData(), source.GetTensorRawData(),
                source.GetTensorSizeInBytes());
    }
  });
}

}  // namespace

GpuMemory& GpuMemory::of(int ordinal) {
  static std::mutex mutex;
  static auto& all = *new std::map<int, GpuMemory*>;
  const std::scoped_lock lock(mutex);
  GpuMemory*& memory = all[ordinal];
  if (memory == nullptr) memory = new GpuMemory(ordinal);
  return *memory;
}

// The host's own name for such memory, which IOBinding asks for.
GpuMemory::GpuMemory(int ordinal)
    : OrtAllocator{ORT_API_VERSION},
      name_("cuda:" + std::to_string(ordinal)),
      info_("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, ordinal, OrtDeviceMemoryType_DEFAULT, 0,
            OrtDeviceAllocator) {
  // An allocator has no other way to fail: the host's own ones throw too.
  Alloc = [](OrtAllocator* self, std::size_t bytes) {
    return static_cast<GpuMemory*>(self)->allocate(bytes);
  };
  Reserve = Alloc;
  Free = [](OrtAllocator* self, void* address) { static_cast<GpuMemory*>(self)->release(address); };
  Info = [](const OrtAllocator* self) { return static_cast<const GpuMemory*>(self)->info(); };
}

const DeviceMemory& GpuMemory::device() {
  const std::scoped_lock lock(mutex_);
  if (!device_) device_.emplace(name_);
  return *device_;
}

void* GpuMemory::allocate(std::size_t wanted) {
  const DeviceMemory& gpu = device();
  const std::scoped_lock lock(mutex_);
  Block block{block_size(wanted)};
  // The latest first, so that a run meets the same addresses and replays its graph.
  if (const auto [first, last] = idle_.equal_range(block.bytes); first != last) {
    block.memory = std::move(idle_.extract(std::prev(last)).mapped());
    idle_bytes_ -= block.bytes;
  } else {
    if (idle_bytes_ > most_lent_bytes_) idle_.clear(), idle_bytes_ = 0;
    block.memory = gpu.allocate(block.bytes);
  }
  most_lent_bytes_ = std::max(most_lent_bytes_, lent_bytes_ += block.bytes);
  void* address = block.memory.get();
  lent_.emplace(address, std::move(block));
  return address;
}

void GpuMemory::release(void* address) {
  const std::scoped_lock lock(mutex_);
  const auto entry = lent_.extract(address);
  if (entry.empty()) return;
  lent_bytes_ -= entry.mapped().bytes;
  idle_bytes_ += entry.mapped().bytes;
  idle_.emplace(entry.mapped().bytes, std::move(entry.mapped().memory));
}

int count_possible_gpus() {
  const char* named = std::getenv("TINFORGE_DEVICE");
  const bool is_named = named != nullptr && std::string_view(named).starts_with("cuda");
  int count = 0;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/dev", ignored)) {
    const std::string name = entry.path().filename();
    count += name == "dxg" || (name.starts_with("nvidia") && std::isdigit(name[6]) != 0);
  }
  return std::max<int>(count, is_named);
}

OrtDataTransferImpl* make_gpu_transfer() {
  return new OrtDataTransferImpl{ORT_API_VERSION,
                                 [](OrtDataTransferImpl* self) noexcept { delete self; }, can_copy,
                                 copy_tensors};
}

}  // namespace tinforge::ort
