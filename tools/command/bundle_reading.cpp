#include "inlay/tools/command/bundle_reading.h"

#include <algorithm>
#include <filesystem>
#include <fmt/format.h>

#include "inlay/dsl/kernels/library.h"
#include "inlay/tools/command/kernel_path.h"

namespace inlay::command {
namespace {

bool is_file(const std::string& path) {
  std::error_code unreachable;
  return std::filesystem::exists(path, unreachable) &&
         !std::filesystem::is_directory(path, unreachable);
}

// The path, and the name or nothing.
std::pair<std::string, std::string> split(const std::string& kernel) {
  const size_t colon = kernel.rfind(':');
  if (colon == std::string::npos || is_file(kernel)) return {kernel, ""};
  return {kernel.substr(0, colon), kernel.substr(colon + 1)};
}

bool agrees(const BundleEntry& entry, const Settings& given, bool is_any_spelling) {
  return std::ranges::all_of(given, [&](const auto& setting) {
    const auto own = entry.parameters.find(setting.first);
    return is_set_at_launch(entry.kernel.signature, setting.first) ||
           (own != entry.parameters.end() &&
            (is_any_spelling ? are_alike(own->second, setting.second)
                             : own->second == setting.second));
  });
}

std::string listing(std::span<const BundleEntry> entries) {
  std::string text;
  for (const BundleEntry& entry : entries) text += "\n  " + spell(entry);
  return entries.empty() ? " none" : text;
}

// A user's kernel may have a library kernel's name, but then not its source file.
bool is_the_librarys(const BundleEntry& entry) {
  const std::vector<OperandSpec>& operands = entry.kernel.signature.operands;
  return !operands.empty() && operands.front().declared_at.file.starts_with("inlay/dsl/");
}

}  // namespace

bool is_bundle(const std::string& kernel) {
  const std::string path = split(kernel).first;
  if (parse_kernel_path(path)) return false;
  return path.ends_with(".inlay") || (is_file(path) && !detail::library_kernel(kernel));
}

std::vector<BundleEntry> matching_entries(const std::string& kernel, const Settings& given) {
  const auto [path, name] = split(kernel);
  const Bundle bundle = Bundle::load(path);
  for (const bool is_any_spelling : {false, true}) {
    std::vector<BundleEntry> matching;
    for (const BundleEntry& entry : bundle.entries()) {
      if ((name.empty() || entry.name == name) && agrees(entry, given, is_any_spelling))
        matching.push_back(entry);
    }
    if (!matching.empty()) return matching;
  }
  throw ArgumentError(fmt::format("{} has no kernel{}{}{}{}; it has{}", path,
                                  name.empty() ? "" : " ", name, given.empty() ? "" : " with ",
                                  to_string(given), listing(bundle.entries())));
}

Job bundled_job(const std::string& kernel, const Settings& given, std::optional<int> ranks) {
  std::vector<BundleEntry> matching = matching_entries(kernel, given);
  // As in Bundle::find, one that has just these parameters wins.
  const auto exact = std::ranges::find(matching, given, &BundleEntry::parameters);
  const bool has_one_name = std::ranges::count(matching, matching.front().name,
                                               &BundleEntry::name) == std::ssize(matching);
  if (matching.size() > 1 && (exact == matching.end() || !has_one_name)) {
    throw ArgumentError(fmt::format("pick one kernel, as in {}:{} NAME=VALUE; these match:{}",
                                    split(kernel).first, matching.front().name, listing(matching)));
  }
  BundleEntry& entry = matching.size() > 1 ? *exact : matching.front();
  const int recorded_ranks = entry.kernel.signature.ranks;
  KernelDescription description{.name = entry.name, .ranks = recorded_ranks};
  for (const auto& [name, value] : entry.parameters)
    description.parameters.push_back({name, value});
  if (const auto own = detail::library_kernel(entry.name); own && is_the_librarys(entry)) {
    description.reference = own->reference;
    description.generate = own->generate;
    description.launches = own->launches;
  }
  // The entry spells the others as a reference expects them.
  Settings at_launch = given;
  std::erase_if(at_launch, [&](const auto& setting) {
    return !is_set_at_launch(entry.kernel.signature, setting.first);
  });
  return {description, given, parameters_with_defaults(description, at_launch, ranks),
          std::move(entry.kernel)};
}

std::string spell(const BundleEntry& entry) {
  return entry.parameters.empty() ? entry.name : entry.name + " " + to_string(entry.parameters);
}

}  // namespace inlay::command
