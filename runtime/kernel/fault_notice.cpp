#include "inlay/runtime/kernel/fault_notice.h"

#include <fmt/format.h>
#include <optional>
#include <utility>

namespace inlay::detail {
namespace {

std::string semaphore_name(const LaunchRecipe& launch, int64_t counter) {
  const std::optional<SemaphoreName> found = launch.find_semaphore(counter);
  return found ? found->array + found->index : fmt::format("#{}", counter);
}

std::string barrier_name(const LaunchRecipe& launch, const CallSite& site, uint32_t offset) {
  if (site.shared_buffers.empty()) return fmt::format("#{}", offset);
  const SharedBuffer& array = launch.shared_buffers[site.shared_buffers.front()];
  if (array.shape.empty()) return array.name;
  return fmt::format("{}[{}]", array.name, (offset - array.offset) / sizeof(uint64_t));
}

std::string assertion_text(const LaunchRecipe& launch, uint32_t index) {
  return index < launch.assertions.size() ? launch.assertions[index] : "an assertion failed";
}

std::string with_values(std::string text, const Fault& fault) {
  for (const int64_t value : {fault.seen, fault.expected}) {
    if (const size_t at = text.find("{}"); at != std::string::npos)
      text.replace(at, 2, std::to_string(value));
  }
  return text;
}

std::optional<std::string> describe_wait(const LaunchRecipe& launch, const CallSite& site,
                                         const Fault& fault) {
  const std::string counts = fmt::format("expected {}, saw {}", fault.expected, fault.seen);
  switch (fault.kind) {
    case FaultKind::semaphore_deadline:
      return fmt::format("semaphore '{}': {}", semaphore_name(launch, fault.subject), counts);
    case FaultKind::peer_deadline:
      return fmt::format("rank {} to enter the launch: {}", fault.subject, counts);
    case FaultKind::peer_exit_deadline:
      return fmt::format("rank {} to finish the launch", fault.subject);
    case FaultKind::barrier_deadline:
      return fmt::format("barrier '{}' to end a phase of parity {}",
                         barrier_name(launch, site, fault.subject), fault.expected);
    case FaultKind::message_deadline:
      return "what is sent to its inbox";
    case FaultKind::loop_deadline:
      return "its loop to end";
    default:
      return std::nullopt;
  }
}

// It continues "rank 0, block 0".
std::string describe_mistake(const CompiledKernel& kernel, const Fault& fault) {
  switch (fault.kind) {
    case FaultKind::assertion:
      return ": " + assertion_text(kernel.launch, fault.subject);
    case FaultKind::assertion_with_values:
      return ": " + with_values(assertion_text(kernel.launch, fault.subject), fault);
    case FaultKind::out_of_bounds:
      return fmt::format(" is out of bounds: {} at index {}, and 0 to {} would fit",
                         assertion_text(kernel.launch, fault.subject), fault.seen, fault.expected);
    case FaultKind::no_such_rank:
      return fmt::format(" addressed rank {}, but the ranks are 0 to {}", fault.seen,
                         kernel.signature.ranks - 1);
    case FaultKind::no_such_semaphore:
      return fmt::format(" used index {} of an array of {} semaphores", fault.seen, fault.expected);
    case FaultKind::concurrent_launch:
      return " ran while another launch used the same scratch and semaphores; graphs that may run "
             "at the same time as other launches need an Instance each";
    case FaultKind::different_call:
      return fmt::format(" found that rank {} was launched with other extents or shared operands",
                         fault.subject);
    default:
      return fmt::format(": its fault report was overwritten with {}",
                         static_cast<uint32_t>(fault.kind));
  }
}

std::string describe_earlier_failure(uint32_t failed, int rank) {
  if (failed == 0) return "another rank";
  return std::cmp_equal(failed - 1, rank) ? "an earlier launch"
                                          : fmt::format("rank {}", failed - 1);
}

}  // namespace

FaultNotice FaultNotice::of(const Fault& fault, const CompiledKernel& kernel, int rank) {
  if (fault.kind == FaultKind::abandoned) {
    return {Kind::symptom, fmt::format("{}: rank {} gave up, because {} failed", kernel.name, rank,
                                       describe_earlier_failure(fault.subject, rank))};
  }
  const std::vector<CallSite>& sites = kernel.launch.call_sites;
  const CallSite site = fault.site < sites.size() ? sites[fault.site] : CallSite{};
  const std::string who = fmt::format("{}: rank {}, block {}", kernel.name, rank, fault.block);
  if (const std::optional<std::string> wait = describe_wait(kernel.launch, site, fault)) {
    return {Kind::deadline, fmt::format("{} passed its deadline waiting for {}", who, *wait),
            site.author_line()};
  }
  return {Kind::mistake, who + describe_mistake(kernel, fault), site.author_line()};
}

FaultNotice FaultNotice::joined(std::span<const FaultNotice> notices) {
  FaultNotice all = notices.front();
  for (const FaultNotice& other : notices.subspan(1)) {
    if (other.kind != Kind::symptom) all.message += "\nand also " + other.text();
  }
  return all;
}

void FaultNotice::raise(std::string_view addition) const {
  const std::string text = fmt::format("{}{}", message, addition);
  if (kind == Kind::symptom) throw AbandonedLaunch(text, where);
  if (kind == Kind::deadline) throw DeadlockError(text, where);
  throw DeviceFault(text, where);
}

}  // namespace inlay::detail
