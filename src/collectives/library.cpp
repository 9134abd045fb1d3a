#include "collectives/library.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"

namespace tinforge {
namespace {

// Open MPI's own modules look for its symbols in the global scope.
constexpr auto kScope = SharedLibrary::Scope::global;

std::string choose_path(const std::string& file, const char* variable,
                        const std::vector<std::filesystem::path>& folders) {
  if (const char* named = std::getenv(variable); named != nullptr && *named != '\0') return named;
  // A second copy beside the one that mpi4py or PyTorch has loaded would share none of its state.
  if (SharedLibrary::is_loaded(file, kScope)) return file;
  const auto folder = std::ranges::find_if(folders, [&](const std::filesystem::path& one) {
    std::error_code missing;
    return std::filesystem::exists(one / file, missing);
  });
  return folder == folders.end() ? file : (*folder / file).string();
}

SharedLibrary open_transport(const std::string& path, const std::string& file,
                             const char* variable) {
  if (const auto library = SharedLibrary::open(path, kScope)) return *library;
  fail<DeviceError>("{} cannot be loaded ({}); {} may give its path", file,
                    SharedLibrary::last_error(), variable);
}

}  // namespace

TransportLibrary::TransportLibrary(const std::string& file, const char* variable,
                                   const std::vector<std::filesystem::path>& folders)
    : path_(choose_path(file, variable, folders)),
      library_(open_transport(path_, file, variable)) {}

void* TransportLibrary::address_of(const char* symbol) const {
  // A program that links the library has its own copies of the variables, which are the live ones.
  void* own = library_.address_of(symbol);
  if (own == nullptr) fail<DeviceError>("'{}' is another library: it lacks {}", path_, symbol);
  return SharedLibrary::global_address_of(symbol);
}

}  // namespace tinforge
