#include "inlay/runtime/bundle/bundle.h"

#include <algorithm>
#include <fcntl.h>
#include <fmt/format.h>
#include <set>
#include <tuple>
#include <utility>

#include "inlay/runtime/bundle/archive.h"
#include "inlay/runtime/bundle/envelope.h"
#include "inlay/runtime/bundle/format_1.h"
#include "inlay/runtime/bundle/kernel_fields.h"
#include "inlay/runtime/core/files.h"
#include "inlay/runtime/kernel/well_formed.h"

namespace inlay {

void fields(auto& archive, BundleEntry& entry) {
  archive(entry.name, entry.parameters, entry.kernel);
}

namespace {

namespace fs = std::filesystem;

constexpr detail::FileKind bundle_file{"INLAYBDL", "an Inlay bundle", detail::latest_format};
constexpr size_t largest_bundle = 1 << 30;
constexpr size_t most_listed = 16;

void check_size(std::string_view name, size_t bytes) {
  if (bytes <= largest_bundle) return;
  throw FileError(fmt::format("{}: a bundle may have at most {} bytes", name, largest_bundle));
}

std::string spell(std::string_view name, const Settings& parameters) {
  return fmt::format("{}{}{}", name, parameters.empty() ? "" : " ", to_string(parameters));
}

std::string listing(const std::vector<const BundleEntry*>& entries) {
  std::string text = entries.empty() ? " none" : ":";
  for (const BundleEntry* entry : std::span(entries).first(std::min(entries.size(), most_listed))) {
    text += "\n  " + spell(entry->name, entry->parameters);
  }
  if (entries.size() > most_listed)
    text += fmt::format("\n  and {} more", entries.size() - most_listed);
  return text;
}

void check_entries(const std::vector<BundleEntry>& entries) {
  std::set<std::tuple<const std::string&, const Settings&>> seen;
  for (const BundleEntry& entry : entries) {
    detail::check_well_formed(entry.kernel);
    if (seen.emplace(entry.name, entry.parameters).second) continue;
    throw FileError(fmt::format("it has {} twice", spell(entry.name, entry.parameters)));
  }
}

}  // namespace

Bundle Bundle::load(const fs::path& path) try {
  const detail::FileDescriptor file = detail::open_file(path, O_RDONLY);
  if (fs::is_regular_file(path)) check_size(path.string(), fs::file_size(path));
  // What is no bundle need not be read to its end, if it has one.
  std::string bytes = detail::read_rest(file, bundle_file.magic.size());
  if (bytes.starts_with(bundle_file.magic)) bytes += detail::read_rest(file, largest_bundle);
  return parse(bytes, path.string());
} catch (const std::system_error& error) {
  throw FileError(fmt::format("cannot read {}: {}", path.string(), error.code().message()));
}

Bundle Bundle::parse(std::string_view bytes, std::string_view file_name) {
  check_size(file_name, bytes.size());
  const std::string_view contents = detail::unseal(bundle_file, bytes, file_name);
  detail::ArchiveReader reader(contents, detail::format_of(bundle_file, bytes));
  Bundle bundle;
  try {
    reader(bundle.entries_);
    reader.finish();
    for (BundleEntry& entry : bundle.entries_) {
      if (reader.format() == 1) detail::format_1::migrate(entry.kernel);
    }
    check_entries(bundle.entries_);
  } catch (const Error& error) {
    throw FileError(fmt::format("{} is damaged: {}", file_name, error.what()));
  }
  return bundle;
}

const CompiledKernel& Bundle::find(std::string_view name, const Settings& parameters) const& {
  std::vector<const BundleEntry*> all;
  std::vector<const BundleEntry*> named;
  std::vector<const BundleEntry*> matching;
  for (const BundleEntry& entry : entries_) {
    all.push_back(&entry);
    if (entry.name != name) continue;
    if (entry.parameters == parameters) return entry.kernel;
    named.push_back(&entry);
    if (std::ranges::includes(entry.parameters, parameters)) matching.push_back(&entry);
  }
  if (matching.size() == 1) return matching.front()->kernel;
  if (matching.empty()) {
    throw ArgumentError(fmt::format("the bundle has no kernel {}; it has{}",
                                    spell(name, parameters), listing(named.empty() ? all : named)));
  }
  throw ArgumentError(fmt::format("{} kernels of the bundle match {}; give more parameters{}",
                                  matching.size(), spell(name, parameters), listing(matching)));
}

CompiledKernel Bundle::find(std::string_view name, const Settings& parameters) const&& {
  return find(name, parameters);
}

void Bundle::add(BundleEntry entry) {
  detail::check_well_formed(entry.kernel);
  for (const BundleEntry& other : entries_) {
    if (other.name != entry.name || other.parameters != entry.parameters) continue;
    throw ArgumentError(
        fmt::format("the bundle has {} already", spell(entry.name, entry.parameters)));
  }
  entries_.push_back(std::move(entry));
}

void Bundle::save(const fs::path& path) const try {
  const fs::path real = detail::follow_links(path);
  // A rename would replace a device, not write to it.
  if (fs::exists(real) && !fs::is_regular_file(real)) {
    throw FileError(fmt::format("cannot write {}: it is not a regular file", path.string()));
  }
  detail::publish(real, bytes());
} catch (const std::system_error& error) {
  throw FileError(fmt::format("cannot write {}: {}", path.string(), error.code().message()));
}

std::string Bundle::bytes() const {
  detail::ArchiveWriter writer;
  writer(entries_);
  std::string sealed = detail::seal(bundle_file, writer.take());
  check_size("there are too many kernels", sealed.size());
  return sealed;
}

}  // namespace inlay
