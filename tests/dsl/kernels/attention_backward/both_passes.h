// Attention's two passes, prepared once for batches of changing sizes.
#pragma once

#include "inlay/tests/dsl/kernels/attention_backward/backward_reference.h"

namespace inlay::test {

class BothPasses {
 public:
  // The extents in `more` are strides, or take the place of the default largest sizes.
  explicit BothPasses(const AttentionProblem& problem, const BackwardOptions& options = {},
                      const DeclareVariant& variant = {}, const Setup& more = {})
      : kernel(attention_backward(problem, options, variant)),
        setup(with_largest_extents(problem, more)),
        backward(kernel, setup),
        forward_kernel_(forward_kernel(problem, variant)) {}

  // Runs and checks the forward pass, and returns all that the backward pass takes.
  Arrays inputs_for(const TrainingBatch& batch, const std::vector<int64_t>& sound = {}) const {
    Arrays inputs = batch.inputs();
    Arrays results =
        run(forward_kernel_, inputs, {.extents = batch.extents(), .is_checked = false});
    batch.check(results, sound);
    inputs.merge(results);
    inputs["d_out"] = batch.d_out;
    return inputs;
  }

  BitArrays encoded(const Arrays& inputs) const {
    BitArrays bits;
    for (const OperandSpec& spec : kernel.signature().operands) {
      if (spec.kind != OperandKind::input) continue;
      Bits& own = bits[spec.name];
      for (const double number : inputs.at(spec.name))
        own.push_back(encode_element(spec.dtype, number));
    }
    return bits;
  }

  BitArrays differentiate(const TrainingBatch& batch, const Arrays& inputs) {
    for (const auto& [name, value] : batch.extents()) backward.set_extent(name, value);
    return backward.launch_bits({encoded(inputs)}).front();
  }

  void check(const TrainingBatch& batch) {
    const Arrays inputs = inputs_for(batch);
    batch.check_gradients(inputs.at("out"), differentiate(batch, inputs));
  }

  Kernel kernel;
  Setup setup;
  Harness backward;

 private:
  static Setup with_largest_extents(const AttentionProblem& problem, Setup setup) {
    const int64_t tokens = problem.packed ? 900 : 600;
    setup.extents.insert({{"q_len", tokens},
                          {"kv_len", tokens},
                          {problem.packed ? "offsets" : "batch", problem.packed ? 8 : 2}});
    return setup;
  }

  // Small tiles compile quickly.
  static Kernel forward_kernel(AttentionProblem problem, const DeclareVariant& variant) {
    problem.log_sum_exp = true;
    problem.strided = false;
    return attention(problem, {.warpgroups = 1, .tile_keys = 32}, variant);
  }

  Kernel forward_kernel_;
};

}  // namespace inlay::test
