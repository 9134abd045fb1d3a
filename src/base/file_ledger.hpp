#pragma once

#include <memory>
#include <string>

#pragma GCC visibility push(default)

namespace tinforge {

/// The files that one command reads and writes, under any of their names. It keeps the command from
/// writing over a file that it reads, and from writing two outputs to one file.
///
/// MappedFile and AtomicFile report to it, so no read or write is missed. Files are also declared
/// before the work starts, so that the order of the two does not matter, and a clash costs no
/// build.
///
/// The functions below act on the thread's newest ledger, and do nothing without one. They throw
/// FileError. Empty paths, pipes and devices are passed over.
class FileLedger {
 public:
  FileLedger();
  FileLedger(const FileLedger&) = delete;
  FileLedger& operator=(const FileLedger&) = delete;
  ~FileLedger();

  struct Entries;
  Entries& entries() const { return *entries_; }

 private:
  std::unique_ptr<Entries> entries_;
  const FileLedger* outer_;
};

/// `owner` is the flag that names the file, if one does.
void declare_input(const std::string& path, const std::string& owner = "");

/// `owner` is the flag, or words for what the file will hold. It may write the file more than once.
/// The file may be the input of `may_replace`, as in an edit in place, but of no other.
void declare_output(const std::string& path, const std::string& owner,
                    const std::string& may_replace = "");

/// An output that its owner reads if it exists, and then writes, such as a cache.
void declare_update(const std::string& path, const std::string& owner,
                    const std::string& may_replace = "");

/// Whether `declare_output` would pass.
bool is_free_for(const std::string& path, const std::string& owner);

/// Whether a declared output would replace a file. If none would, no input can be lost to one.
bool has_existing_outputs();

/// For whatever opens a file. A command may read back what it has written.
void note_read(const std::string& path);
void note_write(const std::string& path);

}  // namespace tinforge

#pragma GCC visibility pop
