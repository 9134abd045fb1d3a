#pragma once

#include <cstdint>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace tinforge {

enum class FileRole : std::uint8_t { input, output, update };

/// A path on a command line. That of a script may end in ":FUNCTION".
struct NamedFile {
  std::string flag;
  std::string path;
  FileRole role = FileRole::input;
  /// For an output or an update: the flag whose input it may replace.
  std::string may_replace;
};

/// Enters a command line's files in the ledger, with those that its inputs lead to: the samples in
/// a folder, a model's external data and an index's shards. It makes the outputs' folders. Throws
/// FileError if two clash, or if an output plainly cannot be written.
void declare_files(const std::vector<NamedFile>& files);

/// Throws FileError.
void make_folder_for(const std::string& file);

/// Those that are not hidden, in the order of their names.
std::vector<std::string> files_in_folder(const std::string& folder);

}  // namespace tinforge

#pragma GCC visibility pop
