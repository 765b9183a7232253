#include "inlay/dsl/kernels/collective/transfers.h"

#include <numeric>

namespace inlay::detail {
namespace {

// NCCL's kernels need SMs of their own, and between nodes they take a few.
constexpr int sms_for_nccl = 4;

}  // namespace

void Transfers::launch(std::span<const std::vector<Argument>> arguments_by_rank,
                       LocalStreams streams) const {
  composite_->launch(arguments_by_rank, [&] { enqueue(arguments_by_rank); }, streams);
}

void Transfers::prepare(const std::function<Kernel()>& load) {
  mesh_.agree([&] {
    const Kernel operands = load();
    whole_.name = operands.name();
    whole_.signature = operands.signature();
    std::vector<OperandSpec>& all = whole_.signature.operands;
    for (const std::string& name : in_place_with_out_) {
      if (const size_t other = position_of(name); other < all.size())
        all.at(position_of("out")).in_place_with.push_back(static_cast<int>(other));
    }
    return "loads the kernels of the transfers path";
  });
  composite_.emplace(whole_, mesh_, options_.prepare, options_.here);
}

// The processes compare the whole's code, so that is all the kernels'.
MeshInstance Transfers::load(const Kernel& kernel, bool overlaps) {
  int sms = mesh_.sm_count();
  if (overlaps && mesh_.has_processes() && sms > 2 * sms_for_nccl) sms -= sms_for_nccl;
  if (options_.prepare.sm_count != 0) sms = options_.prepare.sm_count;
  CompiledKernel compiled = compile(kernel, mesh_.devices().front(), options_.compiling);
  whole_.ptx += compiled.ptx;
  for (const OperandSpec& operand : compiled.signature.operands) {
    if (operand.name != "out") continue;
    for (const int other : operand.in_place_with)
      in_place_with_out_.push_back(compiled.signature.operands[other].name);
  }
  return {std::move(compiled), mesh_, {sms}, options_.here};
}

size_t Transfers::position_of(std::string_view operand) const {
  const std::vector<OperandSpec>& operands = whole_.signature.operands;
  return std::ranges::find(operands, operand, &OperandSpec::name) - operands.begin();
}

Transfers::Views Transfers::views_of(Arguments arguments, std::string_view operand) const {
  Views views;
  for (const std::vector<Argument>& own : arguments)
    views.push_back(*std::get<const TensorView*>(own.at(position_of(operand)).value));
  return views;
}

Transfers::Views Transfers::scratch_views(size_t number, DType dtype, int64_t rows, int64_t columns,
                                          int64_t pitch) const {
  Views views;
  for (size_t local = 0; local < mesh_.devices().size(); ++local)
    views.push_back({composite_->scratch(local, number), dtype, {rows, columns}, {pitch, 1}});
  return views;
}

void Transfers::run(const MeshInstance& kernel, Arguments arguments,
                    const std::map<std::string, Views>& own) const {
  std::vector<std::vector<Argument>> by_rank(arguments.size());
  for (const OperandSpec& operand : kernel.kernel().signature.operands) {
    if (operand.kind == OperandKind::scratch) continue;
    const auto found = own.find(operand.name);
    for (size_t local = 0; local < by_rank.size(); ++local) {
      by_rank[local].push_back(found != own.end() ? Argument(found->second[local])
                                                  : arguments[local].at(position_of(operand.name)));
    }
  }
  kernel.launch(by_rank, composite_->streams());
}

Transfers::Views Transfers::rows_of(const Views& views, int64_t chunk_rows,
                                    const std::function<int(int)>& chunk_of, int64_t first,
                                    int64_t count) const {
  Views parts = views;
  for (size_t local = 0; local < parts.size(); ++local) {
    TensorView& part = parts[local];
    const int64_t row = chunk_of(mesh_.local_ranks()[local]) * chunk_rows + first;
    part.address += row * pitch_of(part) * bit_width(part.dtype) / 8;
    part.shape[0] = count;
  }
  return parts;
}

Transfers::Views Transfers::stacked(Views views, int64_t count) {
  for (TensorView& view : views) {
    const int64_t rows = view.shape[0] / count;
    view = {view.address,
            view.dtype,
            {count, rows, view.shape[1]},
            {count > 1 ? rows * pitch_of(view) : 0, pitch_of(view), 1}};
  }
  return views;
}

void Transfers::transfer(const Views& sources, const Views& targets, int distance) const {
  const TensorView& slot = targets.front();
  composite_->transfer(sources, targets, slot.shape[0] * pitch_of(slot) * bit_width(slot.dtype) / 8,
                       distance);
}

int64_t chunk_alignment(const MatmulProblem& problem) {
  const MatmulProblem p = checked(problem);
  if (p.strided) return p.alignment;
  const auto bytes = [](std::optional<int64_t> count, DType dtype) {
    return count.value_or(0) * bit_width(dtype) / 8;
  };
  const int64_t b_row = p.b_layout == BLayout::kn ? bytes(p.n, p.dtype) : 0;
  return std::gcd(std::gcd(p.alignment, bytes(p.k, p.dtype)),
                  std::gcd(b_row, bytes(p.n, *p.out_dtype)));
}

std::shared_ptr<Transfers> prepare_transfers(Sharing sharing, const MatmulProblem& problem,
                                             const Mesh& mesh, const CollectiveOptions& options) {
  const DType out_dtype = problem.out_dtype.value_or(f32);
  const bool is_bare = bit_width(problem.dtype) == 16 && is_float(out_dtype) &&
                       bit_width(out_dtype) >= 16 && problem.a_scale == Scale::none &&
                       problem.b_scale == Scale::none && !problem.gated &&
                       !problem.keeps_gathered && !options.epilogue;
  return is_bare && sharing != Sharing::summed ? prepare_chunked(sharing, problem, mesh, options)
                                               : prepare_in_turn(sharing, problem, mesh, options);
}

}  // namespace inlay::detail
