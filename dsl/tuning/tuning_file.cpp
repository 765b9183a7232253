#include "inlay/dsl/tuning/tuning_file.h"

#include <algorithm>
#include <cstdlib>
#include <fmt/format.h>
#include <utility>

#include <nlohmann/json.hpp>

#include "inlay/dsl/tuning/agreement.h"
#include "inlay/dsl/tuning/shared_file.h"
#include "inlay/runtime/core/error.h"
#include "inlay/runtime/core/files.h"

namespace inlay {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int current_format = 1;
// Printing recurses, so it cannot take any depth that parsing does.
constexpr int deepest_nesting = 64;

bool is_settings(const Json& json) {
  const auto is_value = [](const Json& each) { return each.is_primitive() && !each.is_null(); };
  return json.is_object() && std::all_of(json.begin(), json.end(), is_value);
}

// Whoever edits the file may leave a number without its quotes.
Settings settings_in(const Json& json) {
  Settings settings;
  for (const auto& [name, value] : json.items()) {
    settings[name] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return settings;
}

TuningKey key_in(const Json& entry) {
  return {entry["kernel"], settings_in(entry["problem"]), entry["ranks"], entry["device"],
          entry["sms"],    entry["time_sliced"]};
}

bool is_tuned_code(const Json& json) {
  const auto is_size = [&](const char* name) {
    return !json.contains(name) ||
           (json[name].is_number_integer() && json[name] >= 0 && json[name] <= INT32_MAX);
  };
  return is_size("sms") && is_size("l2_bytes") && is_size("sharers") &&
         json.contains("parameters") && is_settings(json["parameters"]) &&
         json.contains("digest") && json["digest"].is_string();
}

Winner winner_in(const Json& entry) {
  Winner winner{settings_in(entry["configuration"])};
  if (const Json time = entry.value("time_us", Json()); time.is_number())
    winner.time_us = time.get<double>();
  if (const Json code = entry.value("tuned_code", Json()); !code.is_null()) {
    winner.code =
        TunedCode{settings_in(code["parameters"]),
                  code["digest"],
                  {code.value("sms", Target().sm_count), code.value("l2_bytes", Target().l2_bytes),
                   code.value("sharers", Target().sharers)}};
  }
  return winner;
}

Json to_json(const Winner& winner) {
  Json json{{"configuration", winner.configuration},
            {"time_us", winner.time_us ? Json(*winner.time_us) : Json()}};
  if (!winner.code) return json;
  const auto& [parameters, digest, target] = *winner.code;
  json["tuned_code"] = {{"parameters", parameters},
                        {"digest", digest},
                        {"sms", target.sm_count},
                        {"l2_bytes", target.l2_bytes}};
  if (target.sharers != 1) json["tuned_code"]["sharers"] = target.sharers;
  return json;
}

Json to_json(const TuningKey& key) {
  return {{"kernel", key.kernel}, {"problem", key.problem}, {"ranks", key.ranks},
          {"device", key.device}, {"sms", key.sm_count},    {"time_sliced", key.is_time_sliced}};
}

std::string text_of(const Json& json) {
  try {
    return json.dump(2) + "\n";
  } catch (const Json::type_error&) {
    throw ArgumentError("a tuning file holds only UTF-8 text");
  }
}

// A file's checked contents. It changes them in place, so what it does not know of is preserved.
class Document {
 public:
  Document(const std::string& text, fs::path path) : path_(std::move(path)) {
    if (text.empty()) return;
    parse(text);
    check_format();
    if (!json_["winners"].is_array()) refuse("\"winners\" is not a list");
    for (size_t index = 0; index < json_["winners"].size(); ++index) check_entry(index);
  }

  Json* find(const TuningKey& key) {
    for (Json& entry : json_["winners"]) {
      if (entry["kernel"] == key.kernel && entry["ranks"] == key.ranks &&
          entry["device"] == key.device && entry["sms"] == key.sm_count &&
          entry["time_sliced"] == key.is_time_sliced &&
          settings_in(entry["problem"]) == key.problem) {
        return &entry;
      }
    }
    return nullptr;
  }

  void keep(const TuningKey& key, const Winner& winner) {
    Json* entry = find(key);
    if (entry == nullptr) entry = &json_["winners"].emplace_back(to_json(key));
    entry->erase("tuned_code");
    entry->update(to_json(winner));
  }

  const Json& entries() const { return json_["winners"]; }
  std::string text() const { return text_of(json_); }

 private:
  [[noreturn]] void refuse(std::string_view damage) const {
    throw FileError(fmt::format("the tuning file {} is damaged, so mend or delete it: {}",
                                path_.string(), damage));
  }

  void parse(const std::string& text) {
    // The parser would take it for the end, and the rest would be lost.
    if (text.find('\0') != std::string::npos) refuse("it has a zero byte");
    try {
      json_ = Json::parse(text, [&](int depth, Json::parse_event_t, const Json&) {
        if (depth > deepest_nesting) refuse("it is nested too deeply");
        return true;
      });
    } catch (const Json::exception& error) {
      const std::string_view message = error.what();
      refuse(message.substr(message.find("] ") + 2));
    }
  }

  void check_format() {
    if (!json_.is_object() || !json_["format"].is_number_unsigned() || json_["format"] == 0) {
      refuse("it has no \"format\" number");
    }
    if (json_["format"] == current_format) return;
    throw FileError(fmt::format("the tuning file {} has format {}, and this release reads up to {}",
                                path_.string(), json_["format"].dump(), current_format));
  }

  void check_entry(size_t index) {
    const Json& entry = json_["winners"][index];
    const auto require = [&](const char* name, const auto& is_valid) {
      if (entry.contains(name) && std::invoke(is_valid, entry[name])) return;
      refuse(fmt::format("winner {} has no valid \"{}\"", index + 1, name));
    };
    for (const char* name : {"kernel", "device"}) require(name, &Json::is_string);
    for (const char* name : {"ranks", "sms"}) require(name, &Json::is_number_integer);
    require("time_sliced", &Json::is_boolean);
    for (const char* name : {"problem", "configuration"}) require(name, is_settings);
    if (entry.contains("tuned_code")) require("tuned_code", is_tuned_code);
  }

  fs::path path_;
  Json json_{{"format", current_format}, {"winners", Json::array()}};
};

}  // namespace

TuningKey tuning_key(std::string kernel, Settings problem, const Device& device, int sm_count) {
  return tuning_key(std::move(kernel), std::move(problem), Mesh({device}), sm_count);
}

TuningKey tuning_key(std::string kernel, Settings problem, const Mesh& mesh, int sm_count) {
  const DeviceInfo& device = mesh.devices().front().info();
  const bool shares_device = 2 * mesh.sm_count() <= device.sm_count;
  return {std::move(kernel),
          std::move(problem),
          mesh.size(),
          device.name,
          detail::sms_in_use(mesh, sm_count),
          mesh.has_processes() && shares_device};
}

TuningFile::TuningFile() {
  if (const char* named = std::getenv("INLAY_TUNING_FILE")) path_ = named;
  is_named_ = !path_.empty();
  if (is_named_) return;
  if (const fs::path cache = detail::user_cache_folder(); !cache.empty())
    path_ = cache / "tuning.json";
}

TuningFile::TuningFile(fs::path path) : path_(std::move(path)) {
  if (path_.empty()) throw ArgumentError("a tuning file's path cannot be empty");
}

std::string TuningFile::read() const {
  // A home folder that cannot be entered, as in many containers, holds no file either.
  if (std::error_code unreachable; !is_named_ && !fs::exists(path_, unreachable)) return {};
  return detail::read_shared_file(path_);
}

std::vector<std::pair<TuningKey, Winner>> TuningFile::winners() const {
  const Document document(read(), path_);
  std::vector<std::pair<TuningKey, Winner>> all;
  for (const Json& entry : document.entries()) all.emplace_back(key_in(entry), winner_in(entry));
  return all;
}

std::optional<Winner> TuningFile::find(const TuningKey& key) const {
  Document document(read(), path_);
  const Json* entry = document.find(key);
  return entry == nullptr ? std::nullopt : std::optional(winner_in(*entry));
}

void TuningFile::keep(const TuningKey& key, const Winner& winner) const {
  write(key, winner, /*is_rehearsal=*/false);
}

void TuningFile::write(const TuningKey& key, const Winner& winner, bool is_rehearsal) const {
  if (path_.empty()) {
    throw FileError("there is no place for the tuning file: set INLAY_TUNING_FILE or HOME");
  }
  const auto with_winner = [&](const std::string& text) {
    Document document(text, path_);
    document.keep(key, winner);
    return document.text();
  };
  detail::update_shared_file(path_, with_winner, is_rehearsal);
}

std::optional<Winner> TuningFile::find(const TuningKey& key, const Mesh& mesh) const {
  const std::string found = detail::from_first_rank(mesh, [&] {
    const std::optional<Winner> winner = find(key);
    return winner ? to_json(*winner).dump() : "";
  });
  return found.empty() ? std::nullopt : std::optional(winner_in(Json::parse(found)));
}

void TuningFile::keep(const TuningKey& key, const Winner& winner, const Mesh& mesh) const {
  detail::from_first_rank(mesh, [&] {
    keep(key, winner);
    return "";
  });
}

void TuningFile::check_can_keep(const TuningKey& key, const std::vector<Settings>& space,
                                const Mesh& mesh) const {
  detail::from_first_rank(mesh, [&] {
    text_of(space);
    write(key, {}, /*is_rehearsal=*/true);
    return "";
  });
}

}  // namespace inlay
