// Random operands for paged attention, and a check of its results against sums in doubles.
#pragma once

#include <algorithm>

#include "inlay/dsl/kernels/paged_attention/paged_attention.h"
#include "inlay/tests/dsl/kernels/attention/attention_reference.h"

namespace inlay::test {

/// The queries and the keys of each sequence.
using Sequences = std::vector<std::array<int64_t, 2>>;

/// Random numbers of a type. They come from a small pool, since tests are built unoptimised.
class NormalNumbers {
 public:
  NormalNumbers(DType dtype, double deviation, uint64_t seed) : state_(seed) {
    std::mt19937_64 random(seed);
    std::normal_distribution normal(0.0, deviation);
    for (double& number : pool_)
      number = decode_element(dtype, encode_element(dtype, normal(random)));
  }

  void fill(double* numbers, int64_t count) {
    const double* pool = pool_.data();
    for (int64_t at = 0; at < count; ++at) {
      state_ = state_ * 6364136223846793005U + 1442695040888963407U;
      numbers[at] = pool[state_ >> 54];
    }
  }

 private:
  std::array<double, 1024> pool_{};
  uint64_t state_;
};

/// The least sizes of a batch's operands, and the rows of q before its first sequence.
struct Room {
  int64_t tokens = 0;
  int64_t pages = 0;
  int64_t max_pages = 0;
  int64_t first_token = 0;
};

/// The pages are shuffled, and every other sequence shares a prefix with the one before. Whatever
/// is not in use holds NaN, or in the table junk.
struct PagedBatch {
  PagedBatch(const PagedAttentionProblem& problem, const Sequences& sequences, uint64_t seed = 0,
             const Room& room = {})
      : p(problem),
        kv_heads(p.kv_heads.value_or(p.heads)),
        value_dim(p.value_dim.value_or(p.dim)),
        max_pages(room.max_pages),
        q_offsets{static_cast<double>(room.first_token)} {
    for (const auto& [queries, keys] : sequences) {
      q_offsets.push_back(q_offsets.back() + static_cast<double>(queries));
      kv_lengths.push_back(static_cast<double>(keys));
      max_pages = std::max(max_pages, pages_for(keys));
      pages += pages_for(keys);
    }
    pages = std::max(pages, room.pages);
    tokens = std::max(first_token(size()), room.tokens);
    q.assign(tokens * p.heads * p.dim, not_a_number);
    NormalNumbers(p.dtype, 1.5, 3 * seed)
        .fill(q.data() + room.first_token * p.heads * p.dim,
              (first_token(size()) - room.first_token) * p.heads * p.dim);
    fill_cache(seed);
    for (int64_t head = 0; head < kv_heads && p.kv_dtype == e4m3; ++head) {
      extras["k_scale"].push_back(0.75 / static_cast<double>(1 << head % 3));
      extras["v_scale"].push_back(1.25 + static_cast<double>(head));
    }
    for (int64_t head = 0; head < p.heads && p.sinks; ++head)
      extras["sinks"].push_back(head == 1 ? -infinity : 6 - static_cast<double>(head % 11));
  }

  int64_t size() const { return std::ssize(kv_lengths); }
  int64_t first_token(int64_t sequence) const { return static_cast<int64_t>(q_offsets[sequence]); }
  int64_t keys_of(int64_t sequence) const { return static_cast<int64_t>(kv_lengths[sequence]); }
  double& page_of(int64_t sequence, int64_t key) {
    return page_table[sequence * max_pages + key / p.page];
  }
  /// The first element of a key or a value, of the first head.
  double& key_at(int64_t sequence, int64_t key) { return k[slot(sequence, key) * p.dim]; }
  double& value_at(int64_t sequence, int64_t key) {
    return p.latent ? key_at(sequence, key) : v[slot(sequence, key) * value_dim];
  }

  /// Without any gaps.
  Arrays operands() const {
    Arrays all = extras;
    all.insert({{"q", q},
                {"k", k},
                {"v", v},
                {"page_table", page_table},
                {"kv_lengths", kv_lengths},
                {"q_offsets", q_offsets}});
    return all;
  }

  void hide_unless(const std::function<bool(int64_t query, int64_t key)>& sees) {
    modify = [=](double score, int64_t query, int64_t key, int64_t, int64_t) {
      return sees(query, key) ? score : -infinity;
    };
  }

  /// Long sequences are sampled. Rows that belong to no sequence must still be poison.
  void check(const Arrays& results) const {
    const Numbers& out = results.at("out");
    int64_t wrong = 0;
    const auto compare = [&](double found, double exact, double tolerance, const char* name,
                             int64_t token, int64_t head) {
      if (Batch::is_near(found, exact, tolerance) || wrong++ > 0) return;
      UNSCOPED_INFO(name << " of token " << token << ", head " << head << " is " << found
                         << ", not " << exact);
    };
    const auto check_token = [&](int64_t token, const std::function<Row(int64_t)>& exact) {
      for (int64_t head = 0; head < p.heads; ++head) {
        const Row row = exact(head);
        for (int64_t d = 0; d < value_dim; ++d) {
          compare(out[(token * p.heads + head) * value_dim + d], row.out[d],
                  row.magnitudes[d] * ((p.dtype == f16 ? 0x1p-10 : 0x1p-7) + slack) +
                      (row.magnitudes[d] > 0 ? 1e-7 : 0),
                  "out", token, head);
        }
        if (!p.log_sum_exp) continue;
        compare(results.at("lse")[head * tokens + token],
                decode_element(f32, encode_element(f32, row.lse)), 1e-4 + 1e-6 * std::abs(row.lse),
                "lse", token, head);
      }
    };
    for (int64_t sequence = 0; sequence < size(); ++sequence) {
      const int64_t first = first_token(sequence);
      const int64_t end = first_token(sequence + 1);
      for (int64_t token = end - 1; token >= first; token -= end - first > 200 ? 37 : 1)
        check_token(token, [&](int64_t head) { return attend(sequence, token, head); });
    }
    for (int64_t token = 0; token < tokens; ++token) {
      if (token >= first_token(0) && token < first_token(size())) continue;
      check_token(token, [&](int64_t) {
        return Row{Numbers(value_dim, not_a_number), Numbers(value_dim), not_a_number};
      });
    }
    CHECK(wrong == 0);
  }

  PagedAttentionProblem p;
  int64_t kv_heads;
  int64_t value_dim;
  int64_t tokens = 0;
  int64_t pages = 1;  ///< Page 0 is never used.
  int64_t max_pages;
  Numbers q, k, v, page_table, kv_lengths, q_offsets;
  Arrays extras;
  double slack = 0;  ///< More tolerance for out, relative to its terms.
  /// What the variant does to a score, given its query, key, head and sequence.
  std::function<double(double, int64_t, int64_t, int64_t, int64_t)> modify;

 private:
  struct Row {
    Numbers out;
    Numbers magnitudes;  ///< Of the terms of each element, summed.
    double lse;
  };

  int64_t pages_for(int64_t keys) const { return (keys + p.page - 1) / p.page; }
  int64_t slot(int64_t sequence, int64_t key) const {
    const auto page = static_cast<int64_t>(page_table[sequence * max_pages + key / p.page]);
    return (page * p.page + key % p.page) * kv_heads;
  }

  void fill_cache(uint64_t seed) {
    std::mt19937_64 random(seed);
    Numbers unused = counting(pages - 1, 1);
    std::ranges::shuffle(unused, random);
    page_table.resize(size() * max_pages);
    for (double& entry : page_table)
      entry = static_cast<double>(pick<int64_t>(random, {-1, -1, 0, pages, INT32_MIN, INT32_MAX}));
    k.assign(pages * p.page * kv_heads * p.dim, not_a_number);
    if (!p.latent) v.assign(pages * p.page * kv_heads * value_dim, not_a_number);
    NormalNumbers numbers(p.kv_dtype.value_or(p.dtype), 1, 3 * seed + 1);
    for (int64_t sequence = 0; sequence < size(); ++sequence) {
      const int64_t keys = keys_of(sequence);
      const int64_t shared = sequence % 2 == 0 ? 0 : std::min(keys, keys_of(sequence - 1)) / 2;
      for (int64_t key = 0; key < keys; key += p.page) {
        if (key + p.page <= shared) {
          page_of(sequence, key) = page_of(sequence - 1, key);
          continue;
        }
        page_of(sequence, key) = unused.back();
        unused.pop_back();
        const int64_t rows = std::min(p.page, keys - key) * kv_heads;
        numbers.fill(&key_at(sequence, key), rows * p.dim);
        if (!p.latent) numbers.fill(&value_at(sequence, key), rows * value_dim);
      }
    }
  }

  double factor(const char* name, int64_t kv_head) const {
    return p.kv_dtype == e4m3 ? extras.at(name)[kv_head] : 1;
  }

  Row attend(int64_t sequence, int64_t token, int64_t head) const {
    const int64_t kv_head = head / (p.heads / kv_heads);
    const int64_t position = token - first_token(sequence + 1) + keys_of(sequence);
    const double scale = p.scale.value_or(1 / std::sqrt(p.dim)) * factor("k_scale", kv_head);
    const double sink = p.sinks ? extras.at("sinks")[head] : -infinity;
    const double* query = &q[(token * p.heads + head) * p.dim];
    std::vector<std::pair<double, int64_t>> seen;
    double peak = sink;
    for (int64_t key = 0; key < (p.causal ? position + 1 : keys_of(sequence)); ++key) {
      // A key that is hidden whatever its score may have no page.
      if (modify && modify(0, position, key, head, sequence) == -infinity) continue;
      const int64_t place = slot(sequence, key) + kv_head;
      const double* own = &k[place * p.dim];
      double score = 0;
      for (int64_t d = 0; d < p.dim; ++d) score += query[d] * own[d];
      score = modify ? modify(score * scale, position, key, head, sequence) : score * scale;
      if (score == -infinity) continue;
      seen.emplace_back(score, place);
      peak = std::max(peak, score);
    }
    double total = sink == -infinity ? 0 : std::exp(sink - peak);
    for (auto& [weight, place] : seen) total += weight = std::max(std::exp(weight - peak), 1e-200);

    Row row{Numbers(value_dim), Numbers(value_dim), peak + std::log(total)};
    double* out = row.out.data();
    double* magnitudes = row.magnitudes.data();
    const double unit = factor("v_scale", kv_head) / total;
    for (const auto& [weight, place] : seen) {
      const double* value = p.latent ? &k[place * p.dim] : &v[place * value_dim];
      for (int64_t d = 0; d < value_dim; ++d) {
        const double term = weight * unit * value[d];
        out[d] += term;
        magnitudes[d] += term < 0 ? -term : term;
      }
    }
    return row;
  }
};

}  // namespace inlay::test
