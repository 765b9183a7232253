// The one thing that crosses from the compiler to the runtime. It is plain, immutable data.
// Bundles store it, so a new field also goes in bundle/kernel_fields.h, under a new format.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "inlay/runtime/core/error.h"
#include "inlay/runtime/core/expr.h"
#include "inlay/runtime/kernel/signature.h"

namespace inlay {
namespace detail {

/// How to encode a TMA descriptor for an operand at launch. Dimensions go innermost first.
struct TensorMapRecipe {
  int operand = 0;
  /// Bytes from the operand's first element to the map's base; it may be negative.
  Expr base_offset{};
  std::vector<Expr> sizes{};         ///< In elements.
  std::vector<Expr> byte_strides{};  ///< Of every dimension but the innermost.
  std::vector<int> box{};
  int swizzle_bytes = 0;  ///< 0, 32, 64 or 128.
};

/// One `.param` of the PTX entry.
struct Parameter {
  enum class Kind : uint8_t {
    address,        ///< 8 bytes: operand `index`.
    scalar,         ///< 8 bytes: operand `index`, its bits in the low end.
    extent,         ///< 8 bytes: the value of extent `index`.
    sm_count,       ///< 8 bytes.
    rank,           ///< 8 bytes.
    deadline,       ///< 8 bytes: the nanoseconds that a wait may take.
    control_block,  ///< 8 bytes: the address of the instance's ControlBlock.
    print_log,      ///< 8 bytes: the address of the instance's PrintLog.
    profile_log,    ///< 8 bytes: the address of the instance's ProfileLog.
    profile_end,    ///< 8 bytes: the address after that log's last word.
    tensor_map,     ///< 128 bytes, aligned to 64: recipe `index`.
    fault_report,   ///< 8 bytes: the address of the instance's FaultReport.
    traps,          ///< 8 bytes: 1 if a fault is to end the context.
    ticket,         ///< 8 bytes: the instance's count of launches, negated for a graph's.
    call_digest,    ///< 8 bytes: 32 bits that all ranks have to agree on.
    fault_flags,    ///< 8 bytes: the address of the device's FaultFlags.
    bank_size,      ///< 8 bytes: the counters in each bank of the instance's control block.
    used_counters,  ///< 8 bytes: how many of them this launch's extents need.
    /// 8 bytes for each of `count` operands from `index`: their addresses. The first one's
    /// `address` and tensor maps then start from the lowest of those.
    table,
    formula,      ///< 8 bytes: the value of formula `index`.
    fault_count,  ///< 8 bytes: the address of the device's FaultCount.
  };

  Kind kind = Kind::address;
  int index = 0;
  /// An array with every rank's address, control block or tensor map, instead of this rank's.
  bool of_every_rank = false;
  int count = 1;

  size_t alignment() const { return kind == Kind::tensor_map ? 64 : 8; }
  size_t bytes(int ranks) const {
    return size_t{kind == Kind::tensor_map ? 128U : 8U} * (of_every_rank ? ranks : count);
  }

  bool operator==(const Parameter&) const = default;
};

/// Where each parameter starts in the launch's parameter block, and then the block's size.
std::vector<size_t> parameter_offsets(const std::vector<Parameter>& parameters, int ranks);

/// A named range of a CTA's shared memory. Buffers of disjoint scopes may overlap.
struct SharedBuffer {
  std::string name{};
  std::string type{};  ///< As in "bf16[4, 128, 64]".
  int64_t offset = 0;
  int64_t bytes = 0;
  SourceLine declared_at{};

  // For reports, which turn an address back into an index. Strides count elements.
  int element_bits = 8;
  std::vector<int64_t> shape{};
  std::vector<int64_t> strides{};
  /// With a swizzle, rows are cut into panels of this many bytes, `panel_stride` apart.
  int swizzle_bytes = 0;
  int64_t panel_stride = 0;
  int64_t arrivals = 0;  ///< Of a barrier's phase, as its author counts them.
  /// The compiler's own code reads parts of it that nothing writes, and drops the result.
  bool has_padding = false;
};

/// A named range of the counters in one bank of the control block.
struct SemaphoreArray {
  std::string name{};
  int64_t first = 0;
  int64_t count = 0;
  SourceLine declared_at{};
};

/// An array that extents size. Such arrays follow the others in a bank, interleaved, so that a
/// counter's place does not depend on the other arrays' sizes.
struct DynamicSemaphoreArray {
  std::string name{};
  std::vector<Expr> shape{};
  SourceLine declared_at{};
};

struct SemaphoreName {
  std::string array{};
  std::string index{};  ///< As in "[3]". It is empty for one that stands alone.
  SourceLine declared_at{};
};

/// What an instruction was made from.
struct CallSite {
  /// The lines that led to it, innermost first. The last is the kernel author's.
  std::vector<SourceLine> lines{};
  /// Those of LaunchRecipe::shared_buffers that it is meant to access.
  std::vector<int> shared_buffers{};

  SourceLine author_line() const { return lines.empty() ? SourceLine{} : lines.back(); }
  bool operator==(const CallSite&) const = default;
};

/// One `debug_print`: the text before each value, and then after the last.
struct PrintFormat {
  struct Value {
    DType dtype = f32;
    std::vector<int64_t> shape{};
  };

  std::vector<std::string> texts{};
  std::vector<Value> values{};
};

/// What the runtime needs to launch the PTX and to explain a fault.
struct LaunchRecipe {
  std::string entry{};
  Expr blocks{};  ///< The grid's x size, a multiple of `cluster_size`; y and z are 1.
  int cluster_size = 1;
  int threads = 128;
  int64_t shared_bytes = 0;  ///< All of it is dynamic.
  /// CTAs wait for each other, so all of them, on every rank, have to run at once.
  bool needs_residency = false;
  SourceLine first_wait{};  ///< The one to blame if they cannot.
  /// CTAs wait for other ranks to start, so ranks that share a device have to fit it together.
  bool waits_for_peers = false;
  /// Each thread waits for the stream's previous kernel by itself, so the launch need not.
  bool overlaps = false;
  std::vector<Parameter> parameters{};
  std::vector<TensorMapRecipe> tensor_maps{};
  std::vector<Expr> formulas{};  ///< What the host computes for the kernel.
  std::vector<SemaphoreArray> semaphores{};
  std::vector<DynamicSemaphoreArray> dynamic_semaphores{};
  std::vector<SharedBuffer> shared_buffers{};
  /// The column of a `.loc` directive, less one, indexes this; so does Fault::site.
  std::vector<CallSite> call_sites{};
  std::vector<std::string> assertions{};  ///< Their messages, and what bounds checks guard.
  std::vector<PrintFormat> prints{};
  std::vector<std::string> scopes{};  ///< The distinct names of the scopes that it logs.
  /// The bundle format whose layouts the PTX uses. format_1.h has the older ones.
  int protocol = 2;

  bool takes(Parameter::Kind kind) const {
    return std::ranges::count(parameters, kind, &Parameter::kind) > 0;
  }

  /// Of the arrays of constant shape.
  int64_t semaphore_count() const {
    return semaphores.empty() ? 0 : semaphores.back().first + semaphores.back().count;
  }
  /// The counters that a bank needs if each dynamic array has `length`.
  int64_t bank_size(int64_t length) const {
    return semaphore_count() + length * std::ssize(dynamic_semaphores);
  }
  /// Nothing if no array has that counter of a bank.
  std::optional<SemaphoreName> find_semaphore(int64_t counter) const;
};

}  // namespace detail

/// What `compile` makes, and an Instance loads.
struct CompiledKernel {
  std::string name{};
  std::string ptx{};
  Signature signature{};
  detail::LaunchRecipe launch{};
  /// What ptxas made of the PTX, if anything. A GPU loads this instead, unless its driver cannot.
  std::string cubin{};
  std::string assembler_log{};  ///< What ptxas said then.
  /// A launch takes the first of these whose extents' limits it keeps to, and else this kernel.
  std::vector<CompiledKernel> variants{};
};

}  // namespace inlay
