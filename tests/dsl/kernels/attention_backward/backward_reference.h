// The gradients of attention in doubles, and a check of a kernel's against them.
#pragma once

#include "inlay/tests/dsl/kernels/attention/attention_reference.h"

namespace inlay::test {

using Lengths = std::vector<std::array<int64_t, 2>>;

// A batch, and the gradient of its output.
struct TrainingBatch : Batch {
  // An element of a gradient, and how far its terms' roundings may take it.
  struct Sum {
    double value = 0;
    double error = 0;
    int64_t sequence = -1;  // Stays so for a token that none covers.
  };
  using Sums = std::map<std::string, std::vector<Sum>>;

  TrainingBatch(const AttentionProblem& problem, const Lengths& lengths, uint64_t seed = 0)
      : Batch(problem, lengths, seed), d_out(q.size() / p.dim * value_dim) {
    p.log_sum_exp = true;
    std::mt19937_64 random(~seed);
    std::normal_distribution normal;
    for (double& number : d_out)
      number = decode_element(p.dtype, encode_element(p.dtype, normal(random)));
  }

  // Each row's mean is taken from `out` as it was rounded, which keeps the tolerance tight.
  Sums gradients(const Numbers& out) const {
    Sums sums{{"d_q", std::vector<Sum>(q.size())},
              {"d_k", std::vector<Sum>(k.size())},
              {"d_v", std::vector<Sum>(v.size())}};
    for (int64_t sequence = 0; sequence < sequences(); ++sequence) {
      const auto cover = [&](const char* name, const Numbers& offsets, int64_t width) {
        std::fill(sums[name].begin() + static_cast<int64_t>(offsets[sequence]) * width,
                  sums[name].begin() + static_cast<int64_t>(offsets[sequence + 1]) * width,
                  Sum{.sequence = sequence});
      };
      cover("d_q", q_offsets, p.heads * p.dim);
      cover("d_k", kv_offsets, kv_heads * p.dim);
      cover("d_v", kv_offsets, kv_heads * value_dim);
      const auto end = static_cast<int64_t>(q_offsets[sequence + 1]);
      for (auto token = static_cast<int64_t>(q_offsets[sequence]); token < end; ++token)
        for (int64_t head = 0; head < p.heads; ++head) add_row(sums, out, sequence, token, head);
    }
    return sums;
  }

  // Of every element, but for those of the `spoiled` sequences.
  void check_gradients(const Numbers& out, const BitArrays& results,
                       const std::vector<int64_t>& spoiled = {}) const {
    for (const auto& [name, sums] : gradients(out)) {
      const Bits& bits = results.at(name);
      REQUIRE(bits.size() == sums.size());
      int64_t wrong = 0;
      for (size_t at = 0; at < sums.size(); ++at) {
        const auto [exact, error, sequence] = sums[at];
        if (std::ranges::count(spoiled, sequence) > 0) continue;
        const double found = decode_element(p.dtype, bits[at]);
        const double tolerance = error + (error > 0 ? rounding(exact) : 0);
        if (sequence < 0 ? bits[at] == 0xffff : is_near(found, exact, tolerance)) continue;
        if (wrong++ == 0)
          UNSCOPED_INFO(name << "[" << at << "] of sequence " << sequence << " is " << found
                             << ", not " << exact << " within " << tolerance);
      }
      CHECK(wrong == 0);
    }
  }

  Numbers d_out;
  // Of `modify`.
  std::function<double(double score, int64_t head)> slope = [](auto...) { return 1; };

 private:
  // Half a unit in the last place, and some for what f32 has lost before.
  double rounding(double x) const {
    return p.dtype == f16 ? std::abs(x) * 0x1.4p-11 + 0x1p-24 : std::abs(x) * 0x1.1p-8 + 0x1p-100;
  }

  void add_row(Sums& sums, const Numbers& out, int64_t sequence, int64_t token,
               int64_t head) const {
    const Numbers weights = softmax(sequence, token, head).first;
    const double scale = p.scale.value_or(1 / std::sqrt(p.dim));
    const int64_t row = token * p.heads + head;
    const auto add = [](Sum* sum, const double* factors, int64_t count, double term, double error) {
      for (int64_t d = 0; d < count; ++d) {
        sum[d].value += term * factors[d];
        sum[d].error += error * std::abs(factors[d]);
      }
    };
    const double* own_q = &q[row * p.dim];
    const double* own_d_out = &d_out[row * value_dim];
    Sum* const d_q = sums["d_q"].data();
    Sum* const d_k = sums["d_k"].data();
    Sum* const d_v = sums["d_v"].data();
    for (auto key = static_cast<int64_t>(kv_offsets[sequence]); const double weight : weights) {
      const int64_t at_k = at_key(key, head);
      const int64_t at_v = at_value(key++, head);
      if (weight == 0) continue;
      double score = 0;
      for (int64_t d = 0; d < p.dim; ++d) score += scale * own_q[d] * k[at_k + d];
      double excess = 0;
      double magnitude = 0;
      for (int64_t d = 0; d < value_dim; ++d) {
        excess += own_d_out[d] * (v[at_v + d] - out[row * value_dim + d]);
        magnitude +=
            std::abs(own_d_out[d]) * (std::abs(v[at_v + d]) + std::abs(out[row * value_dim + d]));
      }
      const double d_score = weight * slope(score, head) * excess;
      const double error = std::abs(scale) * (rounding(d_score) + weight * magnitude * 0x1p-20);
      add(d_q + row * p.dim, &k[at_k], p.dim, scale * d_score, error);
      add(d_k + at_k, own_q, p.dim, scale * d_score, error);
      add(d_v + at_v, own_d_out, value_dim, weight, rounding(weight));
    }
  }
};

}  // namespace inlay::test
