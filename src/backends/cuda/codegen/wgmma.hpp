#pragma once

#include "backends/cuda/codegen/kernel_source.hpp"

namespace tinforge::cuda {

enum class WgmmaForm : std::uint8_t {
  shared,             ///< name(accumulators, u64 left, u64 right, bool adds)
  left_in_registers,  ///< name(accumulators, u32 (&left)[4], u64 right, bool adds)
  right_transposed,   ///< The same, with the right operand's columns contiguous.
};

/// Prints a function for one wgmma of 64 rows of `type` by `columns`, over 32 bytes of K. The
/// instruction names each of its accumulators, so no template can stand for it.
void print_wgmma(KernelSource& source, std::string_view name, DataType type, std::int64_t columns,
                 WgmmaForm form);

}  // namespace tinforge::cuda
