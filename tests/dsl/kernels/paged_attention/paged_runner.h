// Launches one compiled paged attention on many batches. Beyond what a Harness does, it changes the
// SMs and the strides, watches launches that fail, and knows which lines have run.
#pragma once

#include <deque>

#include "inlay/runtime/emulator/checker/checker.h"
#include "inlay/tests/dsl/guarded.h"
#include "inlay/tests/dsl/kernels/paged_attention/paged_batch.h"

namespace inlay::test {

enum class Strides : uint8_t {
  dense,
  head_major,  ///< Within each page, and in q.
  gaps,        ///< Every stride has room to spare, and k is laid out unlike v.
};

struct PagedSetup {
  int sms = 2;  ///< 0 for a whole GPU.
  Strides strides = Strides::dense;
};

class PagedRunner {
 public:
  explicit PagedRunner(const Kernel& kernel) : kernel_(compile(kernel)) {}

  /// Launches with the same SMs follow each other on one instance, with no reset.
  Arrays launch(const PagedBatch& batch, const PagedSetup& setup = {}) {
    if (!instance_ || setup.sms != sms_) open(setup.sms);
    const std::vector<int64_t> extents = extents_for(batch, setup.strides);
    const Arrays inputs = batch.operands();
    std::deque<Guarded> tensors;
    std::map<std::string, Guarded*> outputs;
    std::vector<std::vector<Argument>> arguments(1);
    for (const OperandSpec& spec : kernel_.signature.operands) {
      if (spec.kind == OperandKind::scratch) continue;
      Guarded& tensor = tensors.emplace_back(spec, extents, mesh_->device(0));
      arguments[0].emplace_back(tensor.view());
      if (spec.kind == OperandKind::output) {
        tensor.write(nullptr, 0, 1);
        outputs[spec.name] = &tensor;
        continue;
      }
      const Bits bits = spread(inputs.at(spec.name), tensor.view());
      tensor.write(&bits, 0, 1);
    }
    instance_->launch(arguments);
    mesh_->synchronize();
    check_findings();
    Arrays results;
    for (const auto& [name, tensor] : outputs) {
      Bits bits;
      const bool guards_are_intact = tensor->read_into(bits);
      REQUIRE(guards_are_intact);
      Numbers& numbers = results[name];
      for (const uint64_t element : bits)
        numbers.push_back(decode_element(tensor->view().dtype, element));
    }
    return results;
  }

  void check(const PagedBatch& batch, const PagedSetup& setup = {}) {
    CAPTURE(batch.q_offsets, batch.kv_lengths, setup.sms, setup.strides);
    batch.check(launch(batch, setup));
  }

  /// The message of a launch that has to fail, and in which the checker may find nothing else.
  std::string error(const PagedBatch& batch, const PagedSetup& setup = {}) {
    // The checker records only a machine's first failure.
    open(setup.sms);
    std::string message = message_of<DeviceFault>([&] { launch(batch, setup); });
    check_findings();
    mesh_->device(0).clear_faults();
    return message;
  }

  /// A line for each that no launch so far has run. It is empty on a GPU.
  std::string unrun_lines() const {
    CheckReport report;
    findings_->coverage.describe(report);
    std::string text;
    for (const SourceLine& line : report.unrun_lines)
      text += std::string(line.file) + ":" + std::to_string(line.line) + "\n";
    return text;
  }

  /// The slow path would mend the results if, say, a NaN leaked from an unused slot.
  void check_was_never_slow() const {
    if (!on_gpu()) CHECK_CONTAINS(unrun_lines(), "fallback.cpp");
  }

 private:
  // Each machine has another kind of schedule.
  void open(int sms) {
    const emulator::Coverage so_far = findings_->coverage;
    instance_.reset();
    findings_ = std::make_shared<emulator::Findings>();
    findings_->coverage = so_far;
    if (on_gpu()) {
      mesh_ = test_mesh(1);
    } else {
      const auto devices = emulator::open_checked_machine({1, std::max(sms, 2)}, seed_, findings_);
      findings_->begin_schedule(seed_++, devices);
      mesh_ = Mesh(std::vector<Device>(devices.begin(), devices.end()));
    }
    instance_.emplace(kernel_, *mesh_, PrepareOptions{.sm_count = sms});
    sms_ = sms;
  }

  // A fault is thrown too, and PagedBatch::check knows which rows have to be written.
  void check_findings() const {
    CheckReport report = findings_->report();
    std::erase_if(report.findings, [](const Finding& finding) {
      return finding.kind == FindingKind::fault || finding.kind == FindingKind::unwritten_output;
    });
    if (!report.is_clean()) FAIL_CHECK(to_string(report));
  }

  std::vector<int64_t> extents_for(const PagedBatch& batch, Strides strides) const {
    const int64_t gap = strides == Strides::gaps ? 16 : 0;
    std::map<std::string, int64_t> sizes{{"tokens", batch.tokens},
                                         {"pages", batch.pages},
                                         {"batch", batch.size()},
                                         {"max_pages", batch.max_pages},
                                         {"table_row_stride", batch.max_pages + (gap > 0 ? 3 : 0)}};
    const auto lay_out = [&](const std::string& name, int64_t tokens, int64_t heads, int64_t dim) {
      const bool is_head_major = strides == Strides::head_major || (gap > 0 && name == "v");
      const int64_t outer = (dim + gap) * (is_head_major ? tokens : heads) + gap;
      sizes[name + "_token_stride"] = is_head_major ? dim + gap : outer;
      sizes[name + "_head_stride"] = is_head_major ? outer : dim + gap;
      sizes[name + "_page_stride"] = outer * (is_head_major ? heads : tokens) + gap;
    };
    lay_out("q", batch.tokens, batch.p.heads, batch.p.dim);
    lay_out("k", batch.p.page, batch.kv_heads, batch.p.dim);
    lay_out("v", batch.p.page, batch.kv_heads, batch.value_dim);
    std::vector<int64_t> extents;
    extents.reserve(kernel_.signature.extents.size());
    for (const ExtentSpec& extent : kernel_.signature.extents)
      extents.push_back(sizes.at(extent.name));
    return extents;
  }

  // The gaps have all their bits set, which is NaN or -1.
  static Bits spread(const Numbers& dense, const TensorView& view) {
    if (dense.empty()) return {};
    const auto offset_of = [&](int64_t index) {
      int64_t offset = 0;
      for (int64_t dim = std::ssize(view.shape) - 1; dim >= 0; index /= view.shape[dim--])
        offset += index % view.shape[dim] * view.strides[dim];
      return offset;
    };
    Bits bits(offset_of(std::ssize(dense) - 1) + 1, UINT64_MAX);
    const int64_t width = view.shape.back();
    for (int64_t first = 0; first < std::ssize(dense); first += width) {
      const double* from = &dense[first];
      uint64_t* to = &bits[offset_of(first)];
      for (int64_t at = 0; at < width; ++at) to[at] = encode_element(view.dtype, from[at]);
    }
    return bits;
  }

  CompiledKernel kernel_;
  std::shared_ptr<emulator::Findings> findings_ = std::make_shared<emulator::Findings>();
  std::optional<Mesh> mesh_;
  std::optional<MeshInstance> instance_;
  int sms_ = 0;
  uint64_t seed_ = 0;
};

/// The default configuration alone, without the time that compiling a kernel variant takes.
inline Kernel single_kernel(const PagedAttentionProblem& problem,
                            const DeclareVariant& variant = {}) {
  return paged_attention(problem, default_paged_attention_config(problem, variant != nullptr),
                         variant);
}

}  // namespace inlay::test
