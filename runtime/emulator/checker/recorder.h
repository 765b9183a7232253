// Checks one access against the histories of its bytes, and adds it to them.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "inlay/runtime/emulator/checker/findings.h"
#include "inlay/runtime/emulator/checker/history.h"

namespace inlay::emulator {

class CtaWatch;
class WarpWatch;

class Recorder {
 public:
  /// `owner` is the CTA whose shared memory it is, or null for global memory.
  Recorder(WarpWatch& warp, const Event& event, CtaWatch* owner);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  bool is_for(const Event& event, const CtaWatch* owner) const {
    return event == event_ && owner == owner_;
  }
  void add(uint64_t address, size_t bytes);
  /// The same for each of many aligned units of 16 bytes, of one buffer of shared memory.
  void add_units(std::span<const uint32_t> offsets);

  /// The writes that a wgmma has read so far. Each warp that issues it has to follow them.
  const std::vector<Sighting>& sources() const { return sources_; }
  void check_follows(const Event& earlier, uint64_t address) const;

 private:
  struct Step {
    History before;
    History after;
  };

  void enter(uint64_t address, size_t bytes);
  auto stepper() {
    return [this](const History& before, uint64_t at) -> const History& {
      return latest_ != nullptr && latest_->before == before ? latest_->after
                                                             : take_step(before, at);
    };
  }
  const History& take_step(const History& before, uint64_t address);
  const History& remember(Step step);
  const Event* find_observed(const History& history) const;
  void check_bounds(uint64_t address, size_t bytes);
  bool is_stale(const Event& write, uint64_t address) const;
  void check_is_initialized(const History& before, uint64_t address) const;
  void report(FindingKind kind, const Event& earlier, uint64_t address) const;
  Place place_at(uint64_t address) const;

  WarpWatch& warp_;
  Event event_;
  CtaWatch* owner_;
  std::span<const int> buffers_;                  ///< That the instruction is meant for.
  const detail::SharedBuffer* buffer_ = nullptr;  ///< That the latest bytes were in.
  bool has_visited_ = false;
  bool has_released_ = false;
  /// Neighbouring bytes mostly have one past, so a few steps are all that an access takes.
  std::array<std::optional<Step>, 4> steps_;
  size_t step_count_ = 0;
  const Step* latest_ = nullptr;
  std::vector<Sighting> sources_;
};

}  // namespace inlay::emulator
