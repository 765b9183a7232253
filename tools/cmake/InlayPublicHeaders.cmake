# The headers that are installed, and so promised for good: the umbrella headers, and exactly what
# those include. The test `package.headers` keeps this list and the #include lines in step.

# These are installed at the top of include/inlay/.
set(INLAY_UMBRELLA_HEADERS dsl/inlay.h runtime/c.h runtime/dlpack.h runtime/runtime.h)

set(INLAY_PUBLIC_HEADERS
  compiler/assembly.h
  compiler/builder.h
  compiler/cache.h
  compiler/kernel.h
  dsl/array.h
  dsl/async.h
  dsl/block_call.h
  dsl/control.h
  dsl/debug.h
  dsl/declarations.h
  dsl/export.h
  dsl/grid.h
  dsl/indexed.h
  dsl/jit.h
  dsl/kernels/all_gather_matmul.h
  dsl/kernels/attention.h
  dsl/kernels/block_matmul.h
  dsl/kernels/collective_matmul.h
  dsl/kernels/epilogue.h
  dsl/kernels/matmul.h
  dsl/kernels/matmul_config.h
  dsl/kernels/matmul_reduce_scatter.h
  dsl/kernels/matmul_tuning.h
  dsl/kernels/row_kernels.h
  dsl/math.h
  dsl/pipeline.h
  dsl/ptx.h
  dsl/queue.h
  dsl/ref.h
  dsl/scope.h
  dsl/sparse_metadata.h
  dsl/spread_function.h
  dsl/statement.h
  dsl/stream_k.h
  dsl/sync.h
  dsl/tuning/settings.h
  dsl/tuning/tune.h
  dsl/tuning/tuning_file.h
  dsl/value.h
  runtime/argument.h
  runtime/bundle.h
  runtime/check.h
  runtime/collectives.h
  runtime/compiled_kernel.h
  runtime/device.h
  runtime/device_info.h
  runtime/dtype.h
  runtime/error.h
  runtime/expr.h
  runtime/instance.h
  runtime/mesh.h
  runtime/processes/launcher.h
  runtime/profile.h
  runtime/settings.h
  runtime/signature.h)
