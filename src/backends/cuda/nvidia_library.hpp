#pragma once

#include <optional>
#include <string>

#include "backends/cuda/library_search.hpp"
#include "base/shared_library.hpp"

namespace tinforge::cuda {

/// One of NVIDIA's libraries. It stays loaded.
class NvidiaLibrary {
 public:
  /// These throw DeviceError if it is missing, or cannot be loaded.
  explicit NvidiaLibrary(const FoundLibrary& found);
  static NvidiaLibrary of_driver();

  /// `older` names a function of the same type, for versions that lack the first.
  template <class Function>
  Function* find(const char* name, const char* older = nullptr) const {
    return reinterpret_cast<Function*>(address_of(name, older));
  }
  /// Loads a library from the same folder, for this one to find by name. Returns whether it could.
  bool load_neighbour(const std::string& file) const;
  std::filesystem::path path() const { return library_.path(); }

  /// The same library loaded again, with globals of its own. None if the system does not allow it.
  std::optional<NvidiaLibrary> separate_copy() const;

 private:
  NvidiaLibrary(SharedLibrary library, std::string file)
      : library_(library), file_(std::move(file)) {}
  void* address_of(const char* name, const char* older) const;

  SharedLibrary library_;
  std::string file_;
};

// NVIDIA's headers rename some functions by macro, so the name is expanded before it is quoted.
#define TINFORGE_QUOTE(name) #name
/// Declares a member that calls `name` in the member `library`.
#define TINFORGE_IMPORT(name) \
  decltype(&::name) name = library.find<decltype(::name)>(TINFORGE_QUOTE(name))

}  // namespace tinforge::cuda
