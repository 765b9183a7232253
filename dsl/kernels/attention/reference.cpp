// Attention's exact results, and how far arithmetic in f32 may be from them.
#include <algorithm>
#include <cmath>

#include "inlay/dsl/kernels/attention/description.h"

namespace inlay::detail {
namespace {

// Where a query and its sequence's keys are.
struct Row {
  Row(const Inputs& inputs, const OutputElement& out) {
    const size_t first = inputs.parameters().flag("packed") ? 0 : 1;
    const bool is_lse = out.operand == "lse";
    token = out[first + (is_lse ? 1 : 0)];
    head = out[first + (is_lse ? 0 : 1)];
    if (first == 1) {
      batch = out[0];
      keys = inputs["k"].shape()[1];
      position = token + keys - inputs["q"].shape()[1];
      return;
    }
    const InputArray& queries = inputs["q_offsets"];
    for (int64_t next = 1; next < queries.shape()[0] && queries(next - 1) <= token; ++next) {
      first_key = static_cast<int64_t>(inputs["kv_offsets"](next - 1));
      keys = static_cast<int64_t>(inputs["kv_offsets"](next)) - first_key;
      position = token + keys - static_cast<int64_t>(queries(next));
    }
    // Offsets that are out of order are for the kernel to report.
    if (first_key < 0 || first_key + keys > inputs["k"].shape()[0]) keys = 0;
  }

  double at(const InputArray& array, int64_t row, int64_t of_head, int64_t column) const {
    return batch ? array(*batch, row, of_head, column) : array(row, of_head, column);
  }

  std::optional<int64_t> batch;
  int64_t token = 0;
  int64_t head = 0;
  int64_t position = 0;
  int64_t first_key = 0;
  int64_t keys = 0;
};

// Of a sink, which has no value.
constexpr int64_t no_key = -1;

// A key's exact score, and the range in which arithmetic in f32 leaves it.
struct Score {
  int64_t key;
  double exact;
  double low;
  double high;
};

std::vector<Score> scores_of(const Parameters& p, const ExactRow& row) {
  const std::optional<double> cap = if_set(p, "soft_cap", &Parameters::real);
  const auto capped = [&](double score) { return cap ? *cap * std::tanh(score / *cap) : score; };
  std::vector<Score> scores;
  if (row.sink && *row.sink != -infinity) {
    const double error = (std::abs(*row.sink) + 1) * 0x1p-20;
    scores.push_back({no_key, *row.sink, *row.sink - error, *row.sink + error});
  }
  const auto [begin, end] = visible_keys(p, row.position, row.keys);
  for (int64_t key = begin; key < end; ++key) {
    double score = 0;
    double terms = 0;
    for (int64_t d = 0; d < std::ssize(row.query); ++d) {
      const double term = row.scale * row.query[d] * row.key(key, d);
      score += term;
      terms += std::abs(term);
    }
    const double exact = capped(score);
    if (exact == -infinity) continue;
    // Of the sum, and then of the exponential and the hardware's tanh.
    const double error = std::isfinite(terms) ? terms * 0x1p-19 : 0;
    const double later_error = 0x1p-20 + (cap ? std::abs(exact) * 0x1p-10 : 0);
    scores.push_back(
        {key, exact, capped(score - error) - later_error, capped(score + error) + later_error});
  }
  return scores;
}

// log(sum(exp(score))), in two parts, as a huge peak would absorb the rest.
struct LogTotal {
  LogTotal(const std::vector<Score>& scores, double Score::* field) {
    for (const Score& score : scores) peak = std::max(peak, score.*field);
    double total = 0;
    for (const Score& score : scores) total += std::exp(score.*field - peak);
    rest = std::log(total);
  }

  double value() const { return peak + rest; }
  double weight_of(double score) const { return std::min(std::exp(score - peak - rest), 1.0); }

  double peak = -infinity;
  double rest = 0;
};

}  // namespace

std::array<int64_t, 2> visible_keys(const Parameters& p, int64_t position, int64_t keys) {
  const int64_t reach = if_set(p, "window", &Parameters::integer).value_or(INT32_MAX) - 1;
  return {std::max<int64_t>(position - reach, 0),
          std::min(position + (p.flag("causal") ? 0 : reach) + 1, keys)};
}

int64_t sequence_of(const InputArray& offsets, int64_t token) {
  int64_t sequence = 0;
  while (sequence + 2 < offsets.shape()[0] && offsets(sequence + 1) <= token) ++sequence;
  return sequence;
}

// Each weight lies between what its score's range and the total's allow, so a key that has next to
// none adds nothing to the tolerance, however inexact its score. The weights are then rounded to
// the operands' type, where the least of them underflow, and summed in f32 by sixteens.
Expected attend_exactly(const Parameters& p, const ExactRow& row, std::optional<int64_t> column) {
  const std::vector<Score> scores = scores_of(p, row);
  const bool is_lse = !column;
  if (scores.empty()) return {is_lse ? -infinity : 0, 0};

  const LogTotal exact(scores, &Score::exact);
  const LogTotal low(scores, &Score::low);
  const LogTotal high(scores, &Score::high);
  const double summing = static_cast<double>(scores.size()) / 16 * 0x1p-23;
  if (is_lse) {
    return {exact.value(),
            std::max(high.value() - exact.value(), exact.value() - low.value()) + summing + 1e-5};
  }

  std::vector<double> values;
  double mean = 0;
  for (const Score& score : scores) {
    const double value =
        values.emplace_back(score.key == no_key ? 0 : row.value(score.key, *column));
    const double weight = exact.weight_of(score.exact);
    mean += std::isinf(value) && weight == 0 ? value : weight * value;
  }
  const double rounding = (row.dtype == f16 ? 0x1p-10 : 0x1p-8) + 2 * summing;
  const double underflow = (row.dtype == f16 ? 0x1p-24 : 0x1p-125) * std::exp(-exact.rest);
  double tolerance = 0;
  for (size_t at = 0; at < scores.size(); ++at) {
    const double weight = exact.weight_of(scores[at].exact);
    const double most = low.weight_of(scores[at].high);
    const double least = high.weight_of(scores[at].low);
    tolerance += std::max(most - weight, weight - least) * std::abs(values[at] - mean) +
                 (most * rounding + std::min(most, underflow)) * std::abs(values[at]);
  }
  return {mean, tolerance};
}

Expected attention_reference(const Inputs& inputs, const OutputElement& out) {
  const AttentionProblem p = checked(attention_problem(inputs.parameters()));
  const Row place(inputs, out);
  const auto rows_of = [&,
                        kv_head = place.head / (p.heads / *p.kv_heads)](const InputArray& array) {
    return [&, kv_head](int64_t key, int64_t column) {
      return place.at(array, place.first_key + key, kv_head, column);
    };
  };
  ExactRow row{{},       place.position, place.keys, rows_of(inputs["k"]), rows_of(inputs["v"]),
               *p.scale, p.dtype};
  for (int64_t d = 0; d < p.dim; ++d)
    row.query.push_back(place.at(inputs["q"], place.token, place.head, d));
  return attend_exactly(inputs.parameters(), row,
                        out.operand == "lse" ? std::nullopt : std::optional(out.index.back()));
}

}  // namespace inlay::detail
