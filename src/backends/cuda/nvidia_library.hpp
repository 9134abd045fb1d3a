#pragma once

#include <optional>
#include <string>

#include "base/shared_library.hpp"

namespace tinforge::cuda {

/// One of NVIDIA's libraries. It stays loaded.
class NvidiaLibrary {
 public:
  /// Looks where the loader does, then in the environment, NVIDIA's wheels and the toolkit. Throws
  /// DeviceError, naming `package`, if it is in none of them.
  NvidiaLibrary(const std::string& file, const std::string& package);

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }
  /// Loads a library from the same folder, if it is there, for this one to find by name.
  void load_neighbour(const std::string& file) const;

  /// The same library loaded again, with globals of its own. None if the system does not allow it.
  std::optional<NvidiaLibrary> separate_copy() const;

 private:
  NvidiaLibrary(SharedLibrary library, std::string file)
      : library_(library), file_(std::move(file)) {}
  void* address_of(const char* name) const;

  SharedLibrary library_;
  std::string file_;
};

// NVIDIA's headers rename some functions by macro, so the name is expanded before it is quoted.
#define TINFORGE_QUOTE(name) #name
/// Declares a member that calls `name` in the member `library`.
#define TINFORGE_IMPORT(name) \
  decltype(&::name) name = library.find<decltype(::name)>(TINFORGE_QUOTE(name))

}  // namespace tinforge::cuda
