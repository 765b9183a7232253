#include "inlay/dsl/tuning/verifier.h"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>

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

Launchable Verifier::verify(const Candidate& candidate, const Settings& configuration) {
  if (const std::optional<Launchable> launch = repeats_witness(candidate)) return *launch;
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

  if (witness_ && has_same_bits(result_, *witness_)) return launch;
  check([&] { return ask_the_caller(result_); });
  if (witness_) {
    check([&] { return compare(result_, *witness_, "from the result with " + witness_name_); });
  } else {
    witness_ = result_;
    witness_name_ = configuration.empty() ? "the defaults" : to_string(configuration);
    attempt_together(mesh_, [&] { replica_ = Replica::of(mesh_, result_); });
  }
  return launch;
}

// Such a candidate would pass every check.
std::optional<Launchable> Verifier::repeats_witness(const Candidate& candidate) const {
  if (largest(mesh_, [&] { return !replica_; }) != 0) return std::nullopt;
  const auto repeats = [&](const Launchable& launch, std::byte poison) {
    run(launch, poison);
    return largest(mesh_, [&] { return !replica_->is_matched(); }) == 0;
  };
  if (!repeats(prepare(candidate.guarded), first_poison)) return std::nullopt;
  Launchable launch = prepare(candidate.timed);
  if (repeats(launch, second_poison) && repeats(launch, first_poison)) return launch;
  return std::nullopt;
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
