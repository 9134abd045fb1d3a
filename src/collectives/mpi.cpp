// Open MPI's handles are the addresses of its variables, so no header of it is needed.
#include "collectives/mpi.hpp"

#include <array>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "base/error.hpp"

namespace tinforge {
namespace {

namespace fs = std::filesystem;

constexpr int kThreadSerialized = 2;
constexpr int kMostAncestors = 16;

std::string parent_of(const std::string& process) {
  std::ifstream status(fs::path("/proc") / process / "status");
  std::string word;
  while (status >> word && word != "PPid:") {
  }
  return status >> word ? word : "0";
}

// The library must be of the same release as the launcher, which is an ancestor of this process.
std::vector<fs::path> launcher_folders() {
  std::string process = "self";
  for (int level = 0; level < kMostAncestors && process != "0"; ++level) {
    process = parent_of(process);
    std::error_code hidden;
    const fs::path program = fs::read_symlink(fs::path("/proc") / process / "exe", hidden);
    const std::string name = program.filename();
    if (name.starts_with("orte") || name.starts_with("prte") || name.starts_with("mpirun")) {
      const fs::path prefix = program.parent_path().parent_path();
      return {prefix / "lib", prefix / "lib64", prefix / "lib/x86_64-linux-gnu"};
    }
  }
  return {};
}

const char* name_in_mpi(DataType type) {
  switch (type) {
    case DataType::int32: return "int32_t";
    case DataType::int64: return "int64_t";
    case DataType::uint64: return "uint64_t";
    case DataType::float32: return "float";
    case DataType::float64: return "double";
    default: return "byte";
  }
}

int call_hook(void* /*communicator*/, int /*key*/, void* hook, void* /*state*/) {
  reinterpret_cast<void (*)()>(hook)();
  return 0;
}

}  // namespace

OpenMpi::OpenMpi() : library_("libmpi.so.40", "TINFORGE_MPI_LIBRARY", launcher_folders()) {
  handle("comm_world");
}

template <class... Arguments>
void OpenMpi::call(const char* name, Arguments... arguments) const {
  if (const int status = library_.find<int(Arguments...)>(name)(arguments...); status != 0) {
    fail<DeviceError>("{} has failed with the code {}", name, status);
  }
}

bool OpenMpi::ask(const char* name) const {
  int answer = 0;
  call(name, &answer);
  return answer != 0;
}

void* OpenMpi::handle(const std::string& name) const {
  return library_.address_of(("ompi_mpi_" + name).c_str());
}

OpenMpi::Communicator OpenMpi::start(void (*at_finalize)()) {
  if (ask("MPI_Finalized")) fail<DeviceError>("the program has finalised MPI already");
  if (!ask("MPI_Initialized")) {
    int provided = 0;
    call("MPI_Init_thread", nullptr, nullptr, kThreadSerialized, &provided);
    has_initialised_ = true;
  }
  Communicator all = nullptr;
  call("MPI_Comm_dup", handle("comm_world"), &all);
  // MPI_Finalize starts by deleting the attributes of this communicator.
  int key = 0;
  call("MPI_Comm_create_keyval", library_.address_of("OMPI_C_MPI_COMM_NULL_COPY_FN"), &call_hook,
       &key, nullptr);
  call("MPI_Comm_set_attr", handle("comm_self"), key, reinterpret_cast<void*>(at_finalize));
  return all;
}

void OpenMpi::finish() const {
  if (has_initialised_ && !ask("MPI_Finalized")) call("MPI_Finalize");
}

int OpenMpi::rank_in(Communicator ranks) const {
  int rank = 0;
  call("MPI_Comm_rank", ranks, &rank);
  return rank;
}

OpenMpi::Communicator OpenMpi::split(Communicator ranks, int group, int position) const {
  Communicator part = nullptr;
  call("MPI_Comm_split", ranks, group, position, &part);
  return part;
}

void OpenMpi::run(Communicator ranks, const Exchange& exchange, const void* input,
                  void* output) const {
  constexpr std::array kReductions{"op_sum", "op_prod", "op_max", "op_min"};
  if (exchange.count > INT_MAX) {
    fail<InputError>("a collective has {} elements or bytes for each rank; MPI's limit is {}",
                     exchange.count, INT_MAX);
  }
  const auto count = static_cast<int>(exchange.count);
  void* type = handle(name_in_mpi(exchange.type));
  void* reduction = handle(kReductions.at(static_cast<std::size_t>(exchange.reduction)));
  switch (exchange.kind) {
    case CollectiveKind::all_gather:
      return call("MPI_Allgather", input, count, type, output, count, type, ranks);
    case CollectiveKind::reduce_scatter:
      return call("MPI_Reduce_scatter_block", input, output, count, type, reduction, ranks);
    case CollectiveKind::all_reduce:
      return call("MPI_Allreduce", input, output, count, type, reduction, ranks);
    case CollectiveKind::broadcast:
      if (rank_in(ranks) == exchange.root) std::memmove(output, input, count);
      return call("MPI_Bcast", output, count, type, exchange.root, ranks);
  }
}

bool OpenMpi::gather_patiently(Communicator ranks, const void* own, void* all, int bytes,
                               const std::function<bool()>& pause) const {
  void* request = nullptr;
  call("MPI_Iallgather", own, bytes, handle("byte"), all, bytes, handle("byte"), ranks, &request);
  while (true) {
    int is_done = 0;
    call("MPI_Test", &request, &is_done, nullptr);
    if (is_done != 0) return true;
    if (!pause()) return false;
  }
}

}  // namespace tinforge
