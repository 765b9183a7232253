#include "inlay/runtime/bundle/format_1.h"

#include <algorithm>
#include <array>
#include <fmt/format.h>

#include "inlay/runtime/device/sentinel.h"
#include "inlay/runtime/kernel/control_block.h"

namespace inlay::detail::format_1 {
namespace {

struct InPlace {
  std::string_view kernel;
  std::string_view input;
};

// The library kernels of that release whose `out` could be an input.
constexpr std::array<InPlace, 3> in_place{
    {{"rms_norm", "x"}, {"softmax", "x"}, {"attention", "q"}}};

}  // namespace

void migrate(CompiledKernel& kernel) {
  kernel.launch.protocol = 1;
  std::vector<OperandSpec>& operands = kernel.signature.operands;
  const auto entry = std::ranges::find(in_place, kernel.name, &InPlace::kernel);
  if (entry == in_place.end()) return;
  const auto out = std::ranges::find(operands, "out", &OperandSpec::name);
  const auto input = std::ranges::find(operands, entry->input, &OperandSpec::name);
  if (out == operands.end() || input == operands.end()) return;
  if (out->declared_at.file.starts_with("inlay/dsl/kernels/")) {
    out->in_place_with = {static_cast<int>(input - operands.begin())};
  }
}

std::shared_ptr<const CompiledKernel> follower_kernel(int ranks) {
  // Those kernels mark their peers only for a missed deadline, so each rank looks for itself.
  std::string looks;
  for (int rank = 0; rank < ranks; ++rank) {
    looks += fmt::format("ld.relaxed.sys.global.b32 seen, [%word{}];\nor.b32 any, any, seen;\n",
                         own_words + rank);
  }
  return tiny_kernel(
      "follower", own_words + ranks,
      fmt::format(R"(
.reg .b32 any, seen, state;
.reg .b64 a, b, flags;
.reg .pred is_sound, is_own, is_empty, is_counted, traps;
red.relaxed.gpu.global.max.s64 [%word3], %word2;
mov.b32 any, 0;
{looks}setp.eq.b32 is_sound, any, 0;
@is_sound ret;
ld.relaxed.sys.global.b32 seen, [%word4];
setp.ne.b32 is_own, seen, 0;
ld.relaxed.sys.global.b32 state, [%word0+{state}];
setp.eq.b32 is_empty, state, 0;
@!is_empty bra posted;
mov.b64 a, {abandoned};
mov.b64 b, 0;
@is_own ld.global.v2.b64 {{a, b}}, [%word4];
st.global.v2.b64 [%word0], {{a, b}};
@is_own ld.global.v2.b64 {{a, b}}, [%word4+16];
st.global.v2.b64 [%word0+16], {{a, b}};
st.release.sys.global.b32 [%word0+{state}], {raised};
posted:
ld.global.b64 flags, [%word0+{flags}];
setp.ne.b64 traps, %word1, 0;
@traps st.relaxed.sys.global.b32 [flags+{trapped}], 1;
st.release.sys.global.b32 [flags], 1;
ld.relaxed.sys.global.b64 a, [flags+{count}];
setp.ne.b64 is_counted, a, 0;
@is_counted red.release.sys.global.add.u32 [a], 1;
fence.acq_rel.sys;
@traps bra fatal;)",
                  fmt::arg("looks", looks), fmt::arg("state", offsetof(FaultReport, state)),
                  fmt::arg("abandoned", static_cast<int>(FaultKind::abandoned)),
                  fmt::arg("raised", int{FaultReport::raised}),
                  fmt::arg("flags", offsetof(FaultReport, flags)),
                  fmt::arg("count", offsetof(FaultFlags, count)),
                  fmt::arg("trapped", offsetof(FaultFlags, trapped))));
}

}  // namespace inlay::detail::format_1
