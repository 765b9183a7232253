// What the descriptions and the references of the attention kernels share.
#pragma once

#include <array>

#include "inlay/dsl/kernels/attention/config.h"
#include "inlay/dsl/kernels/library.h"

namespace inlay::detail {

/// The problem's, and then `more`.
std::vector<ParameterSpec> attention_parameters(const std::vector<ParameterSpec>& more);
Settings infer_attention_sizes(const Shapes& shapes, const Parameters& parameters);
std::vector<double> random_offsets(std::string_view input, const Parameters& p, uint64_t seed);
std::vector<Settings> attention_suite();

bool has_variant(const Parameters& p);
/// The window and the soft cap.
AttentionVariant variant_of(const Parameters& p);
DeclareVariant declared_variant(const Parameters& p);
int64_t value_dim_of(const Parameters& p);
AttentionProblem attention_problem(const Parameters& p);
/// The keys that a query sees, as [begin, end).
std::array<int64_t, 2> visible_keys(const Parameters& p, int64_t position, int64_t keys);
/// Of the sequences and heads together, as their sizes give them.
double count_scores(const Parameters& p);

/// The sequence that has a token, or the nearest if none has.
int64_t sequence_of(const InputArray& offsets, int64_t token);

/// A query and its sequence's keys, as a reference sees them.
struct ExactRow {
  using Rows = std::function<double(int64_t key, int64_t column)>;

  std::vector<double> query{};
  int64_t position = 0;
  int64_t keys = 0;
  Rows key{};
  Rows value{};
  double scale = 1;
  DType dtype = f16;  ///< That the weights are rounded to.
  std::optional<double> sink{};
};

/// A column of the row's output, or without one its log-sum-exp.
Expected attend_exactly(const Parameters& p, const ExactRow& row, std::optional<int64_t> column);
Expected attention_reference(const Inputs& inputs, const OutputElement& out);

}  // namespace inlay::detail
