// NCCL 2's interface is declared here, so that building needs none of its files.
#include "collectives/nccl.hpp"

#include <cstdlib>
#include <optional>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/shared_library.hpp"

namespace tinforge {
namespace {

namespace fs = std::filesystem;

struct UniqueId {
  std::array<char, 128> bytes;
};

// The loader's folders come after those of NVIDIA's wheel and of a conda environment.
std::vector<fs::path> nccl_folders() {
  constexpr const char* kInWheel = "nvidia/nccl/lib";
  const fs::path self = SharedLibrary::file_holding(reinterpret_cast<void*>(&nccl_folders));
  // In a wheel, this library lies in site-packages/tinforge/lib.
  std::vector<fs::path> folders{self.parent_path() / "../.." / kInWheel};
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const char* prefix = std::getenv(variable);
    if (prefix == nullptr || *prefix == '\0') continue;
    const fs::path libraries = folders.emplace_back(fs::path(prefix) / "lib");
    std::error_code missing;
    for (const auto& entry : fs::directory_iterator(libraries, missing)) {
      if (entry.path().filename().string().starts_with("python3")) {
        folders.push_back(entry.path() / "site-packages" / kInWheel);
      }
    }
  }
  return folders;
}

const TransportLibrary& nccl() {
  static const TransportLibrary library("libnccl.so.2", "TINFORGE_NCCL_LIBRARY", nccl_folders());
  return library;
}

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
  if (const int status = nccl().find<int(Arguments...)>(name)(arguments...); status != 0) {
    fail<DeviceError>("{} has failed: {}", name,
                      nccl().find<const char*(int)>("ncclGetErrorString")(status));
  }
}

int code_in_nccl(DataType type) {
  switch (type) {
    case DataType::int32: return 2;
    case DataType::int64: return 4;
    case DataType::uint64: return 5;
    case DataType::float32: return 7;
    case DataType::float64: return 8;
    default: return 1;
  }
}

std::optional<NcclGroup> connect(Job& job, const Grouping& grouping, const ExternalHost& gpu) {
  std::string reason = "another rank cannot use NCCL";
  const auto works_on_all = [&](std::string_view step, const std::function<void()>& work) {
    bool works = true;
    try {
      gpu.in_context(work);
    } catch (const DeviceError& error) {
      reason = error.what();
      works = false;
    }
    return job.agree(works, step);
  };
  const int position = grouping.position_of(job.rank());
  UniqueId id{};
  if (works_on_all("loading NCCL", [&] {
        nccl().address_of("ncclCommInitRank");
        if (position == 0) call("ncclGetUniqueId", &id);
      })) {
    job.run(grouping,
            {.kind = CollectiveKind::broadcast, .type = DataType::uint8, .count = sizeof id}, &id,
            &id);
    void* communicator = nullptr;
    if (works_on_all("starting NCCL", [&] {
          call("ncclCommInitRank", &communicator, grouping.size, id, position);
        })) {
      return NcclGroup(communicator);
    }
  }
  log(LogLevel::notice, "rank {} sends its collectives through the host and MPI: {}", job.rank(),
      reason);
  return std::nullopt;
}

}  // namespace

const NcclGroup* NcclGroup::open(Job& job, const Grouping& grouping, Backend& gpu) {
  static std::map<std::pair<Grouping, std::string>, std::optional<NcclGroup>> groups;
  const std::pair key(grouping, gpu.info().name);
  auto entry = groups.find(key);
  if (entry == groups.end()) {
    entry = groups.emplace(key, connect(job, grouping, dynamic_cast<ExternalHost&>(gpu))).first;
  }
  return entry->second ? &*entry->second : nullptr;
}

void NcclGroup::run(const Exchange& exchange, const void* input, void* output, void* stream) const {
  const auto count = static_cast<std::size_t>(exchange.count);
  const int type = code_in_nccl(exchange.type);
  const int reduction = static_cast<int>(exchange.reduction);
  switch (exchange.kind) {
    case CollectiveKind::all_gather:
      return call("ncclAllGather", input, output, count, type, communicator_, stream);
    case CollectiveKind::reduce_scatter:
      return call("ncclReduceScatter", input, output, count, type, reduction, communicator_,
                  stream);
    case CollectiveKind::all_reduce:
      return call("ncclAllReduce", input, output, count, type, reduction, communicator_, stream);
    case CollectiveKind::broadcast:
      return call("ncclBroadcast", input, output, count, type, exchange.root, communicator_,
                  stream);
  }
}

}  // namespace tinforge
