// A host program with a current context, a stream and a tensor of its own.
#pragma once

#include "inlay/runtime/cuda/driver.h"
#include "inlay/runtime/cuda/graph.h"
#include "inlay/tests/runtime/cuda/fake_gpus.h"

namespace inlay::test {

struct HostProgram : FakeGpus {
  HostProgram() {
    // It is never destroyed, since another stream of the double could then get its handle.
    api.create_stream(&own_stream, detail::cuda::stream_non_blocking);
    driver.checks_pointers = true;
  }

  const detail::cuda::Driver& api = detail::cuda::driver();
  detail::cuda::CurrentContext context{gpu0};
  detail::cuda::Handle own_stream = nullptr;
  Buffer memory = gpu0.allocate(f32, {8});
  TensorView view = memory.view();
};

enum StatefulParameter { control_block_at = 2, fault_report_at, traps_at, ticket_at };

/// scale(x: f32[n], factor: f32), with a control block and n bytes of scratch.
inline CompiledKernel stateful_kernel() {
  const Expr n = Expr::extent(0);
  return for_double(
      {.name = "scale",
       .signature = {.extents = {{"n", 1, 1000}},
                     .operands = {{"x", OperandKind::in_out, f32, {n}, {number(1)}},
                                  {"factor", OperandKind::scalar},
                                  {"room", OperandKind::scratch, u8, {n}, {number(1)}}}},
       .launch = {.blocks = number(1),
                  .parameters = {{ParameterKind::address, 0},
                                 {ParameterKind::scalar, 1},
                                 {ParameterKind::control_block},
                                 {ParameterKind::fault_report},
                                 {ParameterKind::traps},
                                 {ParameterKind::ticket}}}});
}

/// From now on, each launch of that kernel fails an assertion.
inline void fail_assertions() {
  fake_driver().on_launch = [](const FakeLaunch& launch) {
    post(launch.parameter(fault_report_at), {detail::FaultKind::assertion});
  };
}

}  // namespace inlay::test
