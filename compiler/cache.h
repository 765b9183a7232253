// The cache behind `compile` and `jit`: one for the process, in memory and on disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <future>
#include <string>

#include "inlay/compiler/kernel.h"

#pragma GCC visibility push(default)
namespace inlay {

/// What `compile` does with the cache.
enum class CacheMode : uint8_t {
  on,
  off,   ///< It neither reads nor writes it.
  only,  ///< For serving: what is not cached throws NotCachedError, and nothing is compiled.
};

/// The environment gives the first values.
struct CacheOptions {
  CacheMode mode = CacheMode::on;  ///< $INLAY_CACHE.
  /// $INLAY_CACHE_DIR, or else inlay in $XDG_CACHE_HOME or ~/.cache. Entries are in its folder
  /// `kernels`. Empty keeps them in memory only.
  std::filesystem::path folder{};
  int64_t disk_bytes = 256 << 20;  ///< $INLAY_CACHE_MIB. The least recently used entries go first.
  int64_t memory_bytes = 8 << 20;
  /// $INLAY_DUMP_DIR: where each kernel gets a folder with every stage of its compilation.
  std::filesystem::path dump_folder{};
};

/// Throws ArgumentError if a variable has a value that makes no sense.
CacheOptions cache_options();
/// For every thread, from now on. Throws ArgumentError for a negative size.
void set_cache_options(const CacheOptions& options);

/// What the cache has done in this process, and what its folder holds now.
struct CacheStatus {
  int64_t memory_hits = 0;
  int64_t disk_hits = 0;
  int64_t compilations = 0;
  int64_t disk_entries = 0;
  int64_t disk_bytes = 0;
  std::string disk_trouble{};  ///< Why the folder cannot be used or written; empty if it can.
};

CacheStatus cache_status();

/// `compile` on another thread; as many run at once as there are cores. The future holds what that
/// returns or throws. The work goes on if the future is dropped, and `fork` and `exit` wait for it.
std::future<CompiledKernel> compile_in_background(const Kernel& kernel, const Device& device,
                                                  const CompileOptions& options = {});

}  // namespace inlay
#pragma GCC visibility pop
