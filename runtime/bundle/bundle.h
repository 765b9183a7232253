// Kernels that were compiled ahead of time, in one file. Using one needs only `inlay::runtime`.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "inlay/runtime/core/settings.h"
#include "inlay/runtime/kernel/compiled_kernel.h"

namespace inlay {

/// One kernel of a bundle.
struct BundleEntry {
  std::string name{};
  Settings parameters{};  ///< What it was built with, its tuned configuration included.
  CompiledKernel kernel{};
};

/// A bundle is code: its checksum finds accidents, so load only those that you trust.
class Bundle {
 public:
  /// Throws FileError for a file that is missing, truncated, altered, of a later format, or over
  /// 1 GiB.
  static Bundle load(const std::filesystem::path& path);
  /// The same for a file's bytes, such as those that a program embeds.
  static Bundle parse(std::string_view bytes, std::string_view file_name = "<bytes>");

  /// The one entry of that name that has all of `parameters`, or else the one that has just those.
  /// Throws ArgumentError, which lists the candidates.
  const CompiledKernel& find(std::string_view name, const Settings& parameters = {}) const&;
  /// Of a temporary, a copy.
  CompiledKernel find(std::string_view name, const Settings& parameters = {}) const&&;
  /// In the order that they were added.
  std::span<const BundleEntry> entries() const { return entries_; }

  /// Throws ArgumentError if it has an entry with that name and those parameters.
  void add(BundleEntry entry);
  /// Replaces the file whole, or throws FileError and leaves it as it was.
  void save(const std::filesystem::path& path) const;
  /// What `parse` reads.
  std::string bytes() const;

 private:
  std::vector<BundleEntry> entries_;
};

}  // namespace inlay
