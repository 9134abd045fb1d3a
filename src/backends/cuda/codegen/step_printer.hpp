#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "backends/cuda/codegen/kernel_source.hpp"

namespace tinforge::cuda {

/// Prints a program's steps as statements. A thread computes `width` neighbouring points along one
/// loop axis at once, and a step that changes along it is an array.
class StepPrinter {
 public:
  StepPrinter(KernelSource& source, const Layer& layer, const Program& program, int vector_axis,
              std::int64_t width);

  /// Names what changes along the row from here on, so that several parts of a row can coexist.
  void set_part(std::string suffix) { part_ = std::move(suffix); }
  /// Has steps call `load_steady_if` and `select_steady`, which the kernel defines.
  void use_steady_forms();
  /// Declares the positions along `axes`, the last fastest, at the `index`th vector among them.
  void print_positions(const std::string& index, const Axes& axes);
  /// Prints the step after those that it needs, unless it has been. Reductions are the caller's.
  void print(int step);
  /// Notes that the caller has declared the step.
  void declare(int step) { printed_.insert(name(step)); }
  /// Forgets the current part, whose scope has ended.
  void forget_part();
  /// Stores the results, where `condition` holds.
  void print_store(const std::string& condition);

  std::string name(int step) const;
  /// The value at lane `v`.
  std::string value(int step) const;
  bool is_vector(int step) const { return is_vector_[step]; }
  bool changes_in_row(int step) const { return changes_in_row_[step]; }
  /// A load that needs no other step.
  bool is_plain_load(int step) const;
  /// The elements that a load reads as one packet; 0 if its lanes are read one by one.
  std::int64_t packet_length(int step) const;
  std::string packet(int step);
  /// Has a load take its packet from this expression.
  void supply_packet(int step, std::string expression) { packets_[step] = std::move(expression); }
  /// Has a boolean step be whether this word is not 0, which a steady select tests directly.
  void supply_condition(int step, std::string word) { conditions_[step] = std::move(word); }

 private:
  void print_store(int step, const Affine& place, int output, const std::string& condition);
  std::string_view load_function() const { return is_steady_ ? "load_steady_if" : "load_if"; }
  std::string position(int axis) const;
  std::string affine(const Affine& terms, bool at_lane);
  /// Whether a load reads, and from where.
  std::string address(const Instruction& load, bool at_lane);
  std::string expression(const Instruction& step);
  bool is_aligned(const Affine& terms, const Dim& offset) const;
  bool is_multiple_of_width(int step) const;
  bool is_byte_packet(int step) const;

  KernelSource& source_;
  const Layer& layer_;
  const Program& program_;
  int vector_axis_;
  std::int64_t width_;
  bool is_quick_;
  std::vector<bool> is_vector_;
  std::vector<bool> changes_in_row_;
  std::string part_;
  bool is_steady_ = false;
  std::set<std::string> printed_;
  std::map<int, std::string> packets_;
  std::map<int, std::string> conditions_;
};

/// The number of vectors among some loop axes.
Dim count_vectors(const Program& program, const Axes& axes, int vector_axis, std::int64_t width);
/// The narrowest unsigned type that can count this far, with room to spare.
std::string_view counter_type(const Dim& count);

}  // namespace tinforge::cuda
