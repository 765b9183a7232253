// Decides whether a candidate's result is right.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "inlay/dsl/tuning/candidate.h"
#include "inlay/dsl/tuning/operand_copies.h"
#include "inlay/dsl/tuning/replica.h"

namespace inlay::detail {

class Verifier {
 public:
  /// It borrows all three.
  Verifier(const Mesh& mesh, const OperandCopies& operands, const TuningOptions& options);

  /// Launches the candidate's guarded code once, and then twice the other, which it returns. Every
  /// process calls it. Throws a Rejection unless each output element is written, the launches
  /// agree, the caller's own check passes, and the result agrees with the first that got this far.
  Launchable verify(const Candidate& candidate, const Settings& configuration);

 private:
  using Result = std::vector<Snapshot>;
  using Complaint = std::optional<std::string>;

  Launchable prepare(const std::shared_ptr<const LoadedKernel>& kernel) const;
  std::optional<Launchable> repeats_witness(const Candidate& candidate) const;
  void run(const Launchable& launch, std::byte poison) const;
  void run(const Launchable& launch, std::byte poison, Result& result) const;
  void check(const std::function<Complaint()>& find) const;
  bool has_same_bits(const Result& ours, const Result& theirs) const;
  Complaint find_unwritten() const;
  Complaint ask_the_caller(const Result& result) const;
  Complaint compare(const Result& ours, const Result& theirs, std::string_view difference) const;

  const Mesh& mesh_;
  const OperandCopies& operands_;
  const TuningOptions& options_;
  // These two are kept between candidates, as new memory costs more than the transfer.
  Result result_;                  ///< Of the timed code's first launch.
  Result other_;                   ///< Of the launch before that, and then of the one after.
  std::optional<Result> witness_;  ///< The first right result.
  std::string witness_name_;
  std::optional<Replica> replica_;  ///< Of the witness.
};

}  // namespace inlay::detail
