#include "backends/cuda/device.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <mutex>

#include "backends/gpu.hpp"
#include "base/error.hpp"

namespace tinforge::cuda {
namespace {

constexpr int kOldestArchitecture = 75;
constexpr int kOldestDriver = 12000;
constexpr int kOldestDriverForDependentLaunch = 12030;

std::string describe(const Driver& api, CUresult result) {
  const char* text = nullptr;
  api.cuGetErrorString(result, &text);
  return text != nullptr ? text : fmt::format("error {}", static_cast<int>(result));
}

Driver start_driver() {
  try {
    if (driver_version() > 0 && driver_version() < kOldestDriver)
      fail<DeviceError>("the driver is too old: CUDA 12 needs 525 or later");
    Driver api;
    if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS)
      throw DeviceError(describe(api, result));
    return api;
  } catch (const DeviceError& error) {
    fail<DeviceError>("no CUDA GPU is available: {}", error.what());
  }
}

}  // namespace

const Driver& driver() {
  static const Driver& api = *new Driver(start_driver());
  return api;
}

void check(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) fail<DeviceError>("out of GPU memory while {}", doing);
  fail<DeviceError>("the GPU failed while {}: {}", doing, describe(driver(), result));
}

const Device& Device::open(int ordinal) {
  static std::mutex mutex;
  static auto& devices = *new std::map<int, Device>;
  const std::scoped_lock lock(mutex);
  if (!devices.contains(ordinal)) devices.emplace(ordinal, Device(ordinal));
  return devices.at(ordinal);
}

Device::Device(int ordinal) : ordinal_(ordinal) {
  const Driver& api = driver();
  int count = 0;
  check(api.cuDeviceGetCount(&count), "counting devices");
  if (ordinal >= count)
    fail<DeviceError>("there is no GPU cuda:{}: this machine has {}", ordinal, count);
  check(api.cuDeviceGet(&handle_, ordinal), "opening it");
  std::array<char, 256> name{};
  check(api.cuDeviceGetName(name.data(), name.size(), handle_), "opening it");
  name_ = name.data();
  target_ = {attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                 attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
             attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
             attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
  if (target_.architecture < kOldestArchitecture) {
    fail<DeviceError>("{} is sm_{}, and sm_{} or later is needed", name_, target_.architecture,
                      kOldestArchitecture);
  }
  target_.has_old_driver = driver_version() < kOldestDriverForDependentLaunch;
  real_architecture_ = target_.architecture;
  if (const char* older = std::getenv("TINFORGE_STAND_IN"); older != nullptr && *older != '\0')
    stand_in_for(older);
  check(api.cuDevicePrimaryCtxRetain(&context_, handle_), "creating its context");
}

// An InputError, so that no run that was meant for the stand-in falls back to the CPU.
void Device::stand_in_for(std::string_view older) {
  constexpr std::array kOlder{75, 80, 86, 89};
  const auto* architecture = std::ranges::find_if(
      kOlder, [&](int candidate) { return older == fmt::format("sm_{}", candidate); });
  if (architecture == kOlder.end())
    fail<InputError>("TINFORGE_STAND_IN is '{}', not sm_{}", older, fmt::join(kOlder, " or sm_"));
  if (*architecture > target_.architecture || shared_bytes_of(*architecture) > target_.shared_bytes)
    fail<InputError>("{} is sm_{}, and cannot stand in for {}", name_, target_.architecture, older);
  name_ += fmt::format(" as {}", older);
  target_.architecture = *architecture;
  target_.shared_bytes = shared_bytes_of(*architecture);
  target_.is_stood_in_for = true;
}

void Device::check_cluster(CUfunction function, const KernelLaunch& launch) const {
  if (launch.cluster == 1) return;
  const Scope scope(*this);
  const auto blocks = static_cast<unsigned>(launch.cluster);
  CUlaunchAttribute cluster{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  cluster.value.clusterDim = {blocks, 1, 1};
  const CUlaunchConfig config{.gridDimX = blocks,
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = static_cast<unsigned>(launch.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(launch.shared_bytes),
                              .attrs = &cluster,
                              .numAttrs = 1};
  int clusters = 0;
  const CUresult result = driver().cuOccupancyMaxActiveClusters(&clusters, function, &config);
  if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE || (result == CUDA_SUCCESS && clusters == 0))
    fail<UnsupportedError>("{} has no room for a cluster of {} blocks", name_, blocks);
}

int Device::attribute(CUdevice_attribute which) const {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, handle_), "reading its properties");
  return value;
}

std::shared_ptr<void> Device::allocate(std::size_t bytes) const {
  const Scope scope(*this);
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, std::max<std::size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    std::size_t available = 0;
    std::size_t total = 0;
    driver().cuMemGetInfo(&available, &total);
    fail<DeviceError>("out of GPU memory: {} MiB more are needed, and {} has {} of {} MiB free",
                      (bytes >> 20) + 1, name_, available >> 20, total >> 20);
  }
  check(result, "allocating memory");
  return {reinterpret_cast<void*>(address), [this](void* memory) {
            const Scope freeing(*this);
            driver().cuMemFree(device_address(memory));
          }};
}

// A failure here shows in the next call, which can report it.
Device::Scope::Scope(const Device& device) {
  driver().cuCtxPushCurrent(device.context_);
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

Device::Scope::~Scope() {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
  driver().cuCtxPopCurrent(nullptr);
}

}  // namespace tinforge::cuda
