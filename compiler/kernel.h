// A recorded kernel, and the ways to turn it into PTX or text.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "inlay/runtime/kernel/compiled_kernel.h"

namespace inlay::detail {
struct KernelModule;
}  // namespace inlay::detail

#pragma GCC visibility push(default)
namespace inlay {

class Device;

/// A kernel's verified IR. It is immutable; copies share it, and any thread may compile it.
class Kernel {
 public:
  explicit Kernel(std::shared_ptr<detail::KernelModule> module);  ///< For Inlay's own use.

  /// Reads what `dump(kernel, Emit::ir)` wrote. Throws FileError, which names `file_name`.
  static Kernel parse(std::string_view text, std::string_view file_name = "<text>");

  const std::string& name() const;
  const Signature& signature() const;

  /// This kernel with variants, in place of any that it has. Each declares the same extents and
  /// operands, but for scratch, and narrows an extent by a lower `max` or a `multiple_of`. A launch
  /// takes the first whose limits it keeps to, and otherwise this kernel. Throws ArgumentError.
  Kernel with_variants(std::vector<Kernel> variants) const;
  const std::vector<Kernel>& variants() const { return variants_; }

 private:
  friend detail::KernelModule;

  std::shared_ptr<detail::KernelModule> module_;
  std::vector<Kernel> variants_;
};

/// What a kernel checks on the device, besides its assertions. What it finds is a DeviceFault.
enum class Watchdog : uint8_t {
  off,  ///< A wait that is never answered hangs the GPU, and a wrong index goes unnoticed.
  /// Waits end at `PrepareOptions::deadline`, and run-time indices have to be in bounds.
  on,
  debug,  ///< A `while_loop` ends at the deadline too.
};

/// What the compiler adds to a kernel. None of it changes a right kernel's results.
struct CompileOptions {
  Watchdog watchdog = Watchdog::on;
  /// Each warpgroup logs when it runs each `named_scope`, for `Instance::profile`.
  bool profile = false;
  /// A launch may run its prologue while the kernel before it on the stream still runs.
  bool overlap_launches = false;
};

/// Lowers the kernel to sm_90a PTX, or finds it in the cache. It needs no GPU.
/// Throws KernelError, SharedMemoryError, RegisterError or NotCachedError.
CompiledKernel compile(const Kernel& kernel, const CompileOptions& options = {});
/// The same, and for a GPU also its binary, if there is a ptxas to make one.
CompiledKernel compile(const Kernel& kernel, const Device& device,
                       const CompileOptions& options = {});

/// The stages that `dump` can show.
enum class Emit : uint8_t {
  ir,         ///< As recorded. Only this form is versioned, and opens in later releases.
  lowered,    ///< MLIR after the last pass.
  llvm,       ///< Optimised LLVM IR.
  ptx,        ///< What the device loads.
  resources,  ///< The launch shape, shared memory and registers, in words.
};

/// It compiles afresh, whatever the cache holds or forbids. Only `ir` shows the variants too.
std::string dump(const Kernel& kernel, Emit what, const CompileOptions& options = {});
/// The MLIR after one of `pass_names()`. Throws ArgumentError for another name.
std::string dump_after(const Kernel& kernel, std::string_view pass,
                       const CompileOptions& options = {});
/// The compiler's passes, in order.
std::vector<std::string> pass_names();

}  // namespace inlay
#pragma GCC visibility pop
