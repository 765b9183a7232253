#include "inlay/dsl/tuning/verifier.h"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>
#include <utility>

#include "inlay/dsl/tuning/agreement.h"

namespace inlay::detail {
namespace {

// A right value may look like either poison, but not like each in its turn.
constexpr std::byte first_poison{0x55};
constexpr std::byte second_poison{0xff};

uint64_t element_of(std::byte poison, DType dtype) {
  return (0x0101010101010101 * static_cast<uint64_t>(poison)) >> (64 - bit_width(dtype));
}

struct Failures {
  int64_t count = 0;
  int64_t first = 0;
};

// `fails` gets the bits of both, wherever they differ.
Failures find_failures(const Snapshot& ours, const Snapshot& theirs, const auto& fails) {
  Failures failures;
  ours.for_each_difference(theirs, [&](int64_t offset, uint64_t own, uint64_t other) {
    if (fails(own, other) && failures.count++ == 0) failures.first = offset;
  });
  return failures;
}

// Of a sample of the finite elements. An odd step does not keep to a few columns.
double root_mean_square(const Snapshot& snapshot) {
  double squares = 0;
  int64_t count = 0;
  for (int64_t offset = 0; offset < snapshot.size(); offset += snapshot.size() >> 16 | 1) {
    const double value = snapshot.value(offset);
    if (!std::isfinite(value)) continue;
    squares += value * value;
    ++count;
  }
  return count == 0 ? 0 : std::sqrt(squares / count);
}

bool is_near(DType dtype, uint64_t bits, uint64_t wanted_bits, const TuningOptions& options,
             double scale) {
  if (!is_float(dtype)) {
    // A double would round 64 bits. With its sign flipped, an integer is ordered as its bits are.
    const uint64_t top = uint64_t{1} << (bit_width(dtype) - 1);
    const uint64_t sign = decode_element(dtype, top) < 0 ? top : 0;
    const auto [low, high] = std::minmax({bits ^ sign, wanted_bits ^ sign});
    return high - low <= static_cast<uint64_t>(options.integer_tolerance);
  }
  const double value = decode_element(dtype, bits);
  const double wanted = decode_element(dtype, wanted_bits);
  if (std::isnan(value) || std::isnan(wanted)) return std::isnan(value) && std::isnan(wanted);
  // The least difference before rounding can make neighbours, however coarse the type.
  if (bits == wanted_bits + 1 || wanted_bits == bits + 1) return true;
  return std::isfinite(wanted) &&
         std::abs(value - wanted) <= options.tolerance * std::max(std::abs(wanted), scale);
}

}  // namespace

Verifier::Verifier(const Mesh& mesh, const OperandCopies& operands, const TuningOptions& options)
    : mesh_(mesh),
      operands_(operands),
      options_(options),
      result_(operands.snapshots()),
      other_(operands.snapshots()) {}

Verifier::Passed Verifier::verify(const Candidate& candidate, const Settings& configuration) {
  if (const std::optional<Launchable> launch = repeats_leader(candidate)) {
    cast(*leader_);
    return {*launch, *leader_};
  }
  run(prepare(candidate.guarded), first_poison, other_);
  Launchable launch = prepare(candidate.timed);
  run(launch, second_poison, result_);
  check([&] { return find_unwritten(); });
  check([&] { return compare(result_, other_, "between two launches with different poisons"); });

  // It finds the scratch and the semaphores as the first launch left them.
  run(launch, first_poison, other_);
  if (!has_same_bits(other_, result_)) {
    check([&] { return compare(other_, result_, "in a second launch"); });
    check([&] { return ask_the_caller(other_); });
  }

  const size_t group = group_of_result(configuration);
  cast(group);
  return {std::move(launch), group};
}

void Verifier::verify_again(const Passed& passed) {
  if (passed.group == leader_ && has_replica() && repeats_leader(passed.launch, second_poison))
    return;
  run(passed.launch, second_poison, other_);
  check([&] { return compare(other_, *vote_.groups()[passed.group].result, "after timing"); });
}

std::string Verifier::difference(size_t group, size_t other) const {
  const Vote::Group& ours = vote_.groups()[group];
  const Vote::Group& theirs = vote_.groups()[other];
  const std::string from = "from the result with " + theirs.founder;
  try {
    if (ours.result) check([&] { return compare(*ours.result, *theirs.result, from); });
  } catch (const Rejection& rejection) {
    return rejection.what();
  }
  return "its elements differ " + from;
}

size_t Verifier::group_of_result(const Settings& configuration) {
  std::vector<size_t> open = vote_.ranking();
  std::erase_if(open, [&](size_t group) { return !vote_.groups()[group].result; });
  for (const size_t group : open) {
    if (has_same_bits(result_, *vote_.groups()[group].result)) return group;
  }
  check([&] { return ask_the_caller(result_); });
  for (const size_t group : open) {
    const auto differs = [&] {
      return compare(result_, *vote_.groups()[group].result, "").has_value();
    };
    if (largest(mesh_, differs) == 0) return group;
  }
  return vote_.found(configuration.empty() ? "the defaults" : to_string(configuration), result_);
}

void Verifier::cast(size_t group) {
  vote_.cast(group);
  const size_t leader = vote_.ranking().front();
  if (std::exchange(leader_, leader) == leader) return;
  replica_.reset();
  attempt_together(mesh_, [&] { replica_ = Replica::of(mesh_, *vote_.groups()[leader].result); });
}

bool Verifier::has_replica() const {
  return largest(mesh_, [&] { return !replica_; }) == 0;
}

// Such a candidate would pass every check.
std::optional<Launchable> Verifier::repeats_leader(const Candidate& candidate) const {
  if (!has_replica() || !repeats_leader(prepare(candidate.guarded), first_poison))
    return std::nullopt;
  Launchable launch = prepare(candidate.timed);
  if (repeats_leader(launch, second_poison) && repeats_leader(launch, first_poison)) return launch;
  return std::nullopt;
}

bool Verifier::repeats_leader(const Launchable& launch, std::byte poison) const {
  run(launch, poison);
  return largest(mesh_, [&] { return !replica_->is_matched(); }) == 0;
}

Launchable Verifier::prepare(const std::shared_ptr<const LoadedKernel>& kernel) const {
  Launchable launch;
  attempt_together(mesh_, [&] { launch = instantiate(kernel, mesh_); });
  return launch;
}

// Ranks write into their peers' operands, so each step waits until all have taken the one before.
void Verifier::run(const Launchable& launch, std::byte poison) const {
  attempt_together(mesh_, [&] { operands_.reset(poison); });
  attempt_together(mesh_, [&] {
    launch(operands_.set(0));
    mesh_.synchronize();
  });
}

void Verifier::run(const Launchable& launch, std::byte poison, Result& result) const {
  run(launch, poison);
  attempt_together(mesh_, [&] { std::ranges::for_each(result, &Snapshot::take); });
}

void Verifier::check(const std::function<Complaint()>& find) const {
  reject_together(mesh_, [&]() -> std::optional<Rejection> {
    const Complaint complaint = find();
    if (!complaint) return std::nullopt;
    return Rejection(Trial::Status::wrong, *complaint);
  });
}

bool Verifier::has_same_bits(const Result& ours, const Result& theirs) const {
  const auto differs = [&] { return !std::ranges::equal(ours, theirs, &Snapshot::has_same_bits); };
  return largest(mesh_, differs) == 0;
}

Verifier::Complaint Verifier::find_unwritten() const {
  for (size_t index = 0; index < result_.size(); ++index) {
    const Snapshot& output = result_[index];
    if (output.operand().kind != OperandKind::output) continue;
    const uint64_t first_bits = element_of(first_poison, output.operand().dtype);
    const uint64_t second_bits = element_of(second_poison, output.operand().dtype);
    const auto [count, first] = find_failures(other_[index], output, [&](auto before, auto after) {
      return before == first_bits && after == second_bits;
    });
    if (count == 0) continue;
    return fmt::format("{} of {} elements were never written; the first is {}", count,
                       output.size(), output.name_of(first));
  }
  return std::nullopt;
}

Verifier::Complaint Verifier::ask_the_caller(const Result& result) const {
  if (!options_.verify) return std::nullopt;
  Outputs outputs;
  for (const Snapshot& output : result)
    outputs[output.operand().name].push_back(output.to_buffer());
  return options_.verify(outputs);
}

Verifier::Complaint Verifier::compare(const Result& ours, const Result& theirs,
                                      std::string_view difference) const {
  if (std::isinf(options_.tolerance)) return std::nullopt;
  for (size_t index = 0; index < ours.size(); ++index) {
    const Snapshot& own = ours[index];
    const Snapshot& other = theirs[index];
    if (own.has_same_bits(other)) continue;
    const double scale = root_mean_square(other);
    const auto [count, first] = find_failures(own, other, [&](uint64_t bits, uint64_t wanted) {
      return !is_near(own.operand().dtype, bits, wanted, options_, scale);
    });
    if (count == 0) continue;
    return fmt::format("{} of {} elements differ {}; {} is {:.9g}, not {:.9g}", count, own.size(),
                       difference, own.name_of(first), own.value(first), other.value(first));
  }
  return std::nullopt;
}

}  // namespace inlay::detail
