#include "inlay/dsl/kernels/attention/description.h"

#include <cmath>
#include <random>

#include "inlay/dsl/kernels/attention_backward/attention_backward.h"

namespace inlay::detail {
namespace {

// One sequence's inputs, and the exact terms of its gradients.
class ExactSequence {
 public:
  // A term of a sum, and how far arithmetic in f32 and its rounding to the operands' type may take
  // it.
  struct Term {
    double value;
    double error;
  };

  ExactSequence(const Inputs& inputs, const OutputElement& out)
      : inputs_(inputs),
        p_(checked(attention_problem(inputs.parameters()))),
        cap_(if_set(inputs.parameters(), "soft_cap", &Parameters::real)) {
    if (!p_.packed) {
      batch_ = out[0];
      queries = inputs["q"].shape()[1];
      keys = inputs["k"].shape()[1];
      return;
    }
    const InputArray& own = inputs[out.operand == "d_q" ? "q_offsets" : "kv_offsets"];
    const int64_t sequence = sequence_of(own, out[0]);
    // Offsets that are not valid are for the kernel to report.
    const auto range = [&](const char* offsets, const char* array) {
      const auto at = [&](int64_t index) {
        return std::clamp<int64_t>(static_cast<int64_t>(inputs[offsets](index)), 0,
                                   inputs[array].shape()[0]);
      };
      return std::pair(at(sequence), at(sequence + 1) - at(sequence));
    };
    if (own.shape()[0] < 2) return;
    std::tie(first_query, queries) = range("q_offsets", "q");
    std::tie(first_key, keys) = range("kv_offsets", "k");
  }

  const AttentionProblem& problem() const { return p_; }
  std::array<int64_t, 2> seen_by(int64_t query) const {
    return visible_keys(inputs_.parameters(), query + keys - queries, keys);
  }
  double of_query(const InputArray& array, int64_t query, int64_t head, int64_t column) const {
    return p_.packed ? array(first_query + query, head, column)
                     : array(batch_, query, head, column);
  }
  double of_key(const InputArray& array, int64_t key, int64_t head, int64_t column) const {
    const int64_t kv_head = head / (p_.heads / *p_.kv_heads);
    return p_.packed ? array(first_key + key, kv_head, column)
                     : array(batch_, key, kv_head, column);
  }

  // The weight, or the gradient of the product of the query and the key.
  Term term(int64_t query, int64_t key, int64_t head, bool is_weight) const {
    const Term product = dot("q", "k", query, key, head);
    const double score = *p_.scale * product.value;
    const double capped = cap_ ? *cap_ * std::tanh(score / *cap_) : score;
    const double lse =
        p_.packed ? inputs_["lse"](head, first_query + query) : inputs_["lse"](batch_, head, query);
    if (std::isinf(lse)) return {0, 0};
    const double weight = std::exp(capped - lse);
    const double slip = std::abs(*p_.scale) * product.error +
                        (std::abs(lse) + std::abs(capped) + 1) * 0x1p-21 +
                        (cap_ ? std::abs(capped) * 0x1p-10 : 0);
    const double rounding = (p_.dtype == f16 ? 0x1p-10 : 0x1p-8) + std::expm1(slip);
    const double underflow = p_.dtype == f16 ? 0x1p-24 : 0x1p-125;
    if (is_weight) return {weight, weight * rounding + underflow};

    const Term d_weight = dot("d_out", "v", query, key, head);
    const Term mean = dot("d_out", "out", query, std::nullopt, head);
    const double excess = d_weight.value - mean.value;
    const double slope = cap_ ? 1 - std::pow(capped / *cap_, 2) : 1;
    const double error =
        std::abs(excess) * (slope * rounding + (cap_ ? 0x1p-9 : 0)) + d_weight.error + mean.error;
    return {*p_.scale * weight * slope * excess,
            std::abs(*p_.scale) * (weight * error + underflow)};
  }

  int64_t first_query = 0;
  int64_t queries = 0;
  int64_t first_key = 0;
  int64_t keys = 0;

 private:
  // Of a query's row of `a`, and the key's row of `b` or else the query's.
  Term dot(const char* a, const char* b, int64_t query, std::optional<int64_t> key,
           int64_t head) const {
    const InputArray& left = inputs_[a];
    const InputArray& right = inputs_[b];
    Term sum{0, 0};
    for (int64_t column = 0; column < left.shape().back(); ++column) {
      const double product =
          of_query(left, query, head, column) *
          (key ? of_key(right, *key, head, column) : of_query(right, query, head, column));
      sum.value += product;
      sum.error += std::abs(product) * 0x1p-19;
    }
    return sum;
  }

  const Inputs& inputs_;
  AttentionProblem p_;
  std::optional<double> cap_;
  int64_t batch_ = 0;
};

Expected backward_reference(const Inputs& inputs, const OutputElement& out) {
  const ExactSequence sequence(inputs, out);
  const size_t first = sequence.problem().packed ? 0 : 1;
  const int64_t column = out[first + 2];
  double value = 0;
  double error = 0;
  double magnitude = 0;
  double terms = 0;
  const auto add = [&](const ExactSequence::Term& term, double factor) {
    value += term.value * factor;
    error += term.error * std::abs(factor);
    magnitude += std::abs(term.value * factor);
    ++terms;
  };
  if (out.operand == "d_q") {
    const int64_t query = out[first] - sequence.first_query;
    if (query < 0 || query >= sequence.queries) return {0, 0};
    const auto [begin, end] = sequence.seen_by(query);
    for (int64_t key = begin; key < end; ++key)
      add(sequence.term(query, key, out[first + 1], false),
          sequence.of_key(inputs["k"], key, out[first + 1], column));
  } else {
    const bool is_value = out.operand == "d_v";
    const int64_t key = out[first] - sequence.first_key;
    const int64_t group = sequence.problem().heads / *sequence.problem().kv_heads;
    for (int64_t query = 0; query < sequence.queries; ++query) {
      if (const auto [begin, end] = sequence.seen_by(query); key < begin || key >= end) continue;
      for (int64_t head = out[first + 1] * group; head < (out[first + 1] + 1) * group; ++head) {
        add(sequence.term(query, key, head, is_value),
            sequence.of_query(inputs[is_value ? "d_out" : "q"], query, head, column));
      }
    }
  }
  // The terms are summed in f32 by sixteens.
  return {value, error + magnitude * terms / 8 * 0x1p-23};
}

// The gradients are defined for any lse. These give weights of the usual size.
std::vector<double> random_backward_input(std::string_view input, const Parameters& p,
                                          uint64_t seed) {
  if (input != "lse") return random_offsets(input, p, seed);
  std::mt19937_64 random(seed);
  std::vector<double> lse((p.flag("packed") ? 1 : p.integer("batch")) * p.integer("heads") *
                          p.integer("q_len"));
  for (double& value : lse)
    value = std::log1p(p.real("kv_len")) + static_cast<double>(random() % 1024) / 1024;
  return lse;
}

// Five products, where the forward pass has two.
double backward_flops(const Parameters& p) {
  return 2 * count_scores(p) * static_cast<double>(3 * p.integer("dim") + 2 * value_dim_of(p));
}

LibraryKernel describe_attention_backward() {
  const KernelDescription kernel{
      .name = "attention_backward",
      .summary = "the gradients of attention's q, k and v, from that of its output",
      .build =
          [](const Parameters& p) {
            return attention_backward(attention_problem(p), {p.flag("deterministic")},
                                      declared_variant(p));
          },
      .parameters =
          attention_parameters({{"deterministic", "false", "Add up d_q in a fixed order"}}),
      .infer = infer_attention_sizes,
      .reference = backward_reference,
      .flops = backward_flops,
      .generate = random_backward_input};
  return {kernel, attention_suite(), {"batch", "q_len", "kv_len", "heads", "dim"}};
}

const Listed listed_attention_backward(14, describe_attention_backward);

}  // namespace
}  // namespace inlay::detail
