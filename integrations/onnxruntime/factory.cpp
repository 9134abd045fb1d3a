// The two functions that ONNX Runtime finds in a plugin execution provider.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "provider.hpp"
#include "tinforge/engine.hpp"

namespace tinforge::ort {
namespace {

// The host compares this with `device_id`.
constexpr const char* kGpuKey = "cuda_device_id";

// It is listed under the CPU, as the host misses GPUs in some containers: once, or once with each
// GPU's memory. The option `device_id` chooses among those.
OrtStatus* list_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* hardware,
                        std::size_t count, OrtEpDevice** devices, std::size_t most,
                        std::size_t* listed) noexcept {
  *listed = 0;
  return guarded([&] {
    const auto* cpu = std::ranges::find(hardware, hardware + count, OrtHardwareDeviceType_CPU,
                                        Ort::GetApi().HardwareDevice_Type);
    const int gpus = host_release >= kFirstReleaseToAskForMemory ? count_possible_gpus() : 0;
    for (int i = 0; cpu != hardware + count && i < std::max(gpus, 1) && *listed < most; ++i) {
      Ort::KeyValuePairs metadata;
      if (gpus > 0) metadata.Add(kGpuKey, std::to_string(i).c_str());
      Ort::ThrowOnError(
          Ort::GetEpApi().CreateEpDevice(factory, *cpu, metadata, nullptr, devices + i));
      ++*listed;
      if (gpus > 0)
        Ort::ThrowOnError(
            Ort::GetEpApi().EpDevice_AddAllocatorInfo(devices[i], GpuMemory::of(i).info()));
    }
  });
}

OrtStatus* create_provider(OrtEpFactory* /*factory*/, const OrtHardwareDevice* const* /*devices*/,
                           const OrtKeyValuePairs* const* metadata, std::size_t /*count*/,
                           const OrtSessionOptions* session, const OrtLogger* logger,
                           OrtEp** provider) noexcept {
  return guarded([&] {
    const char* gpu = Ort::GetApi().GetKeyValue(metadata[0], kGpuKey);
    *provider =
        new Provider(session, logger, gpu != nullptr ? &GpuMemory::of(std::stoi(gpu)) : nullptr);
  });
}

OrtEpFactory make_factory() {
  OrtEpFactory factory{ORT_API_VERSION};
  factory.GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Tinforge"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return 0U; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return version().data(); };
  factory.GetSupportedDevices = list_devices;
  factory.CreateEp = create_provider;
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* memory, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept {
    return guarded(
        [&] { *allocator = &GpuMemory::of(Ort::ConstMemoryInfo(memory).GetDeviceId()); });
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
    return guarded([&] { *transfer = count_possible_gpus() > 0 ? make_gpu_transfer() : nullptr; });
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                             const OrtLogger* /*logger*/, OrtEpFactory** factories,
                             std::size_t most, std::size_t* count) noexcept {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "Tinforge needs ONNX Runtime 1.24 or later");
  Ort::InitApi(api);
  host_release = std::atoi(base->GetVersionString() + std::strlen("1."));
  *count = 0;
  return guarded([&] {
    if (most > 0) factories[(*count)++] = new OrtEpFactory(make_factory());
  });
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) noexcept {
  delete factory;
  return nullptr;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace tinforge::ort
