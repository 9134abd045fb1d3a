#include "base/file_ledger.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/mapped_file.hpp"

namespace tinforge {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;

struct Output {
  std::string path;  // As it was given.
  std::string owner;
  std::string may_replace;
  bool is_update = false;
  // Tells the file that was there at first from one that the command has written.
  std::optional<std::pair<ino_t, std::int64_t>> inode_and_ctime;
};

// All that a command does with one file.
struct Uses {
  std::set<std::string> input_owners;
  bool is_read = false;
  std::optional<Output> output;
};

// Where a file is, or would be made: a link counts even if its target does not exist yet.
fs::path place_of(const std::string& path) {
  std::error_code error;
  fs::path place = fs::absolute(path, error);
  for (int links = 0; links < kMostLinks && fs::is_symlink(place, error); ++links) {
    place = place.parent_path() / fs::read_symlink(place, error);
  }
  const fs::path canonical = fs::weakly_canonical(place, error);
  return error ? place.lexically_normal() : canonical;
}

std::optional<std::pair<ino_t, std::int64_t>> inode_and_ctime_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return std::pair(status.st_ino, nanoseconds(status.st_ctim));
}

bool would_lose_input(const Uses& uses, const Output& output = {}) {
  if (uses.input_owners.empty()) return uses.is_read && !output.is_update;
  return output.may_replace.empty() || uses.input_owners != std::set{output.may_replace};
}

[[noreturn]] void refuse_input(const std::string& path) {
  fail<FileError>("cannot write '{}': this command reads that file", path);
}

thread_local const FileLedger* current_ledger = nullptr;

}  // namespace

struct FileLedger::Entries {
  std::map<fs::path, Uses> by_place;
  // Finds hard links. An inode may have been freed and reused since, so a match is checked.
  std::map<std::pair<dev_t, ino_t>, fs::path> place_by_inode;
  bool has_existing_outputs = false;
};

namespace {

// Null if there is no ledger, or the path is no file that could be lost.
Uses* uses_of(const std::string& path) {
  if (current_ledger == nullptr || path.empty() || path.starts_with("/dev/std")) return nullptr;
  FileLedger::Entries& entries = current_ledger->entries();
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) return nullptr;
  const fs::path place = place_of(path);
  if (!exists) return &entries.by_place[place];
  fs::path& first_name = entries.place_by_inode[{status.st_dev, status.st_ino}];
  if (std::error_code gone; !fs::equivalent(first_name, place, gone)) first_name = place;
  return &entries.by_place[entries.by_place.contains(place) ? place : first_name];
}

void add_output(Output output) {
  Uses* uses = uses_of(output.path);
  if (uses == nullptr || (uses->output && uses->output->owner == output.owner)) return;
  if (would_lose_input(*uses, output)) refuse_input(output.path);
  if (uses->output) {
    if (uses->output->is_update != output.is_update) refuse_input(output.path);
    fail<FileError>("cannot write '{}': both {} and {} would go to that file", output.path,
                    uses->output->owner, output.owner);
  }
  output.inode_and_ctime = inode_and_ctime_of(output.path);
  current_ledger->entries().has_existing_outputs |= output.inode_and_ctime.has_value();
  uses->output = std::move(output);
}

}  // namespace

FileLedger::FileLedger()
    : entries_(std::make_unique<Entries>()), outer_(std::exchange(current_ledger, this)) {}

FileLedger::~FileLedger() { current_ledger = outer_; }

void declare_input(const std::string& path, const std::string& owner) {
  Uses* uses = uses_of(path);
  if (uses == nullptr) return;
  if (uses->output && (owner.empty() || uses->output->may_replace != owner)) {
    refuse_input(uses->output->path);
  }
  uses->input_owners.insert(owner);
}

void declare_output(const std::string& path, const std::string& owner,
                    const std::string& may_replace) {
  add_output({path, owner, may_replace});
}

void declare_update(const std::string& path, const std::string& owner,
                    const std::string& may_replace) {
  add_output({path, owner, may_replace, true});
}

bool is_free_for(const std::string& path, const std::string& owner) {
  const Uses* uses = uses_of(path);
  if (uses == nullptr) return true;
  return uses->output ? uses->output->owner == owner : !would_lose_input(*uses);
}

bool has_existing_outputs() {
  return current_ledger != nullptr && current_ledger->entries().has_existing_outputs;
}

void note_read(const std::string& path) {
  Uses* uses = uses_of(path);
  if (uses == nullptr) return;
  uses->is_read = true;
  const std::optional<Output>& output = uses->output;
  if (!output || !would_lose_input(*uses, *output)) return;
  if (output->inode_and_ctime && output->inode_and_ctime == inode_and_ctime_of(path)) {
    refuse_input(output->path);
  }
}

void note_write(const std::string& path) {
  const Uses* uses = uses_of(path);
  if (uses != nullptr && !uses->output && would_lose_input(*uses)) refuse_input(path);
}

}  // namespace tinforge
