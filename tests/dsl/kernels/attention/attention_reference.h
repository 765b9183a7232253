// Random operands for attention, and a check of its results against sums in doubles.
#pragma once

#include <cmath>
#include <limits>

#include "inlay/tests/dsl/harness.h"

namespace inlay::test {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// Sequences end to end, with their exact attention.
struct Batch {
  Batch(const AttentionProblem& problem, const std::vector<std::array<int64_t, 2>>& lengths,
        uint64_t seed = 0)
      : p(problem), kv_heads(p.kv_heads.value_or(p.heads)), value_dim(p.value_dim.value_or(p.dim)) {
    for (const auto& [queries, keys] : lengths) {
      q_offsets.push_back(q_offsets.back() + queries);
      kv_offsets.push_back(kv_offsets.back() + keys);
    }
    std::mt19937_64 random(seed);
    std::normal_distribution normal;
    const auto fill = [&](double tokens, int64_t width) {
      Numbers numbers(static_cast<int64_t>(tokens) * width);
      for (double& number : numbers)
        number = decode_element(p.dtype, encode_element(p.dtype, normal(random)));
      return numbers;
    };
    q = fill(q_offsets.back(), p.heads * p.dim);
    k = fill(kv_offsets.back(), kv_heads * p.dim);
    v = fill(kv_offsets.back(), kv_heads * value_dim);
  }

  int64_t sequences() const { return std::ssize(q_offsets) - 1; }

  Arrays inputs() const {
    Arrays all = extras;
    all.insert({{"q", q}, {"k", k}, {"v", v}});
    if (p.packed) all.insert({{"q_offsets", q_offsets}, {"kv_offsets", kv_offsets}});
    return all;
  }

  std::map<std::string, int64_t> extents() const {
    const int64_t each = p.packed ? 1 : std::max<int64_t>(sequences(), 1);
    return {{"q_len", std::ssize(q) / p.heads / p.dim / each},
            {"kv_len", std::ssize(k) / kv_heads / p.dim / each},
            {p.packed ? "offsets" : "batch", sequences() + (p.packed ? 1 : 0)}};
  }

  Arrays launch(const Kernel& kernel, Setup setup = {}) const {
    setup.extents = extents();
    return run(kernel, inputs(), setup);
  }

  // The weights of one query, and their log-sum-exp. Only a hidden key's is 0.
  std::pair<Numbers, double> softmax(int64_t sequence, int64_t token, int64_t head) const {
    const auto first_key = static_cast<int64_t>(kv_offsets[sequence]);
    const auto keys = static_cast<int64_t>(kv_offsets[sequence + 1]) - first_key;
    const int64_t position = token - static_cast<int64_t>(q_offsets[sequence + 1]) + keys;
    Numbers weights;
    double peak = -infinity;
    for (int64_t key = 0; key < keys; ++key) {
      double score = 0;
      for (int64_t d = 0; d < p.dim; ++d)
        score += q[(token * p.heads + head) * p.dim + d] * k[at_key(first_key + key, head) + d];
      score = modify(score * p.scale.value_or(1 / std::sqrt(p.dim)), position, key, head);
      const bool is_hidden = (p.causal && key > position) || hides(sequence, key);
      peak = std::max(peak, weights.emplace_back(is_hidden ? -infinity : score));
    }
    double total = 0;
    for (double& weight : weights)
      total += weight = weight == -infinity ? 0 : std::max(std::exp(weight - peak), 1e-200);
    for (double& weight : weights) weight = weight == 0 ? 0 : weight / total;
    return {weights, peak + std::log(total)};
  }

  // Of the rows of the given sequences, or of all. Long ones are sampled.
  void check(const Arrays& results, std::vector<int64_t> checked = {}) const {
    if (checked.empty())
      for (int64_t sequence = 0; sequence < sequences(); ++sequence) checked.push_back(sequence);
    const double unit = p.dtype == f16 ? 0x1p-10 : 0x1p-7;
    int64_t wrong = 0;
    for (const int64_t sequence : checked) {
      const auto first = static_cast<int64_t>(q_offsets[sequence]);
      const auto count = static_cast<int64_t>(q_offsets[sequence + 1]) - first;
      for (int64_t row = count - 1; row >= 0; row -= count > 200 ? 37 : 1) {
        for (int64_t head = 0; head < p.heads; ++head) {
          const auto [weights, lse] = softmax(sequence, first + row, head);
          for (int64_t d = row % 7; d < value_dim; d += 7) {
            double sum = 0;
            double magnitude = 0;
            for (int64_t key = 0; key < std::ssize(weights); ++key) {
              if (weights[key] == 0) continue;
              const double term =
                  weights[key] *
                  v[at_value(static_cast<int64_t>(kv_offsets[sequence]) + key, head) + d];
              sum += term;
              magnitude += std::abs(term);
            }
            const double found =
                results.at("out")[((first + row) * p.heads + head) * value_dim + d];
            if (is_near(found, sum, (unit + slack) * magnitude + (magnitude > 0 ? underflow : 0)))
              continue;
            if (wrong++ == 0)
              UNSCOPED_INFO("out of sequence " << sequence << ", row " << row << ", head " << head
                                               << " is " << found << ", not " << sum);
          }
          if (!p.log_sum_exp) continue;
          const double found =
              results.at("lse")[p.packed ? head * std::ssize(q) / p.heads / p.dim + first + row
                                         : (sequence * p.heads + head) * count + row];
          const double in_f32 = decode_element(f32, encode_element(f32, lse));
          if (is_near(found, in_f32, 1e-4 + slack + 1e-6 * std::abs(lse))) continue;
          if (wrong++ == 0)
            UNSCOPED_INFO("lse of row " << row << " is " << found << ", not " << lse);
        }
      }
    }
    CHECK(wrong == 0);
  }

  static bool is_near(double found, double exact, double tolerance) {
    if (std::isfinite(exact)) return std::abs(found - exact) <= tolerance;
    return std::isnan(exact) ? std::isnan(found) : found == exact;
  }

  int64_t at_key(int64_t token, int64_t head) const {
    return (token * kv_heads + head / (p.heads / kv_heads)) * p.dim;
  }
  int64_t at_value(int64_t token, int64_t head) const {
    return at_key(token, head) / p.dim * value_dim;
  }

  AttentionProblem p;
  int64_t kv_heads;
  int64_t value_dim;
  Numbers q_offsets{0};
  Numbers kv_offsets{0};
  Numbers q, k, v;
  Arrays extras;
  double slack = 0;
  double underflow = 1e-7;
  std::function<double(double, int64_t, int64_t, int64_t)> modify = [](double score, auto...) {
    return score;
  };
  std::function<bool(int64_t sequence, int64_t key)> hides = [](auto...) { return false; };
};

// `error` launches three sequences of 150 queries and keys in all, and gives the fault's message.
inline void check_bad_offsets(
    const std::function<std::string(const Numbers& q_offsets, const Numbers& kv_offsets)>& error) {
  const Numbers fine{0, 70, 80, 150};
  CHECK_CONTAINS(error({0, 80, 70, 150}, fine),
                 "q_offsets must not be negative or decrease, as at sequence 1");
  CHECK_CONTAINS(error(fine, {INT32_MIN, 70, 80, 150}),
                 "kv_offsets must not be negative or decrease, as at sequence 0");
  CHECK_CONTAINS(error({0, 70, 80, 151}, fine),
                 "q_offsets must not pass the end of q, as at sequence 2");
  CHECK_CONTAINS(error(fine, {0, INT32_MAX, 80, 150}),
                 "kv_offsets must not pass the end of k and v, as at sequence 0");
  CHECK_CONTAINS(error(fine, {0, 70, 80, INT32_MAX}),
                 "kv_offsets must not pass the end of k and v, as at sequence 2");
}

}  // namespace inlay::test
