include(InlayMlir)

file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/generated")
inlay_tablegen(dialect.h.inc -gen-dialect-decls)
inlay_tablegen(dialect.cpp.inc -gen-dialect-defs)
inlay_tablegen(enums.h.inc -gen-enum-decls)
inlay_tablegen(enums.cpp.inc -gen-enum-defs)
inlay_tablegen(attrs.h.inc -gen-attrdef-decls)
inlay_tablegen(attrs.cpp.inc -gen-attrdef-defs)
inlay_tablegen(types.h.inc -gen-typedef-decls)
inlay_tablegen(types.cpp.inc -gen-typedef-defs)
inlay_tablegen(ops.h.inc -gen-op-decls)
inlay_tablegen(ops.cpp.inc -gen-op-defs)
add_custom_target(inlay_generated DEPENDS ${generated})

add_library(inlay_layout STATIC layout/movement.cpp layout/register_layout.cpp layout/shared_layout.cpp)
inlay_configure_target(inlay_layout)
set_target_properties(inlay_layout PROPERTIES CXX_VISIBILITY_PRESET hidden)

# Everything that sees MLIR. Of its names only those of this folder's headers are exported.
add_library(inlay_compiler OBJECT
  analysis/aliasing.cpp
  analysis/divergence.cpp
  analysis/facts.cpp
  analysis/interference.cpp
  analysis/signature.cpp
  analysis/tma_plan.cpp
  analysis/view.cpp
  analysis/wgmma_operand.cpp
  assembly/assemble.cpp
  assembly/notes.cpp
  assembly/ptxas.cpp
  assembly/report.cpp
  cache/background.cpp
  cache/cache.cpp
  cache/disk_cache.cpp
  cache/environment.cpp
  cache/fork_guard.cpp
  cache/key.cpp
  cache/stage_dump.cpp
  codegen/nvptx.cpp
  ir/diagnostics.cpp
  ir/dialect.cpp
  ir/ops.cpp
  ir/verify_arrays.cpp
  ir/verify_async.cpp
  ir/verify_declarations.cpp
  ir/verify_first_reads.cpp
  ir/verify_memory.cpp
  ir/verify_ptx.cpp
  ir/verify_spans.cpp
  ir/verify_statements.cpp
  kernel.cpp
  lowering/addressing.cpp
  lowering/arithmetic.cpp
  lowering/arrays.cpp
  lowering/barriers.cpp
  lowering/checker_notes.cpp
  lowering/conversions.cpp
  lowering/device_checks.cpp
  lowering/emitter.cpp
  lowering/fault_reporter.cpp
  lowering/holder.cpp
  lowering/launch_protocol.cpp
  lowering/llvm_dialect.cpp
  lowering/overlap.cpp
  lowering/own_ptx.cpp
  lowering/print.cpp
  lowering/span_log.cpp
  lowering/tensor_cores.cpp
  lowering/tile_access.cpp
  lowering/tma.cpp
  lowering/variables.cpp
  parse.cpp
  passes/budget_registers.cpp
  passes/dot_operands.cpp
  passes/flatten_control_flow.cpp
  passes/guard_indices.cpp
  passes/guard_scopes.cpp
  passes/infer_layouts.cpp
  passes/limit_size.cpp
  passes/lower_copies.cpp
  passes/lower_dots.cpp
  passes/lower_thread_copies.cpp
  passes/lower_to_threads.cpp
  passes/merge_constants.cpp
  passes/note_bodies.cpp
  passes/order_accesses.cpp
  passes/overlap_launches.cpp
  passes/pipeline.cpp
  passes/plan_shared_memory.cpp
  passes/reserve_exchange.cpp
  passes/route_copies.cpp
  passes/settle_spans.cpp
  passes/specialize_warpgroups.cpp
  recording/index_maps.cpp
  recording/queries.cpp
  recording/recording.cpp
  recording/in_place.cpp
  recording/record_memory.cpp
  recording/record_regions.cpp
  recording/record_values.cpp)
add_dependencies(inlay_compiler inlay_generated)
inlay_configure_target(inlay_compiler)
set_target_properties(inlay_compiler PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(inlay_compiler SYSTEM PUBLIC
  ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS} "${CMAKE_CURRENT_BINARY_DIR}/generated")
target_precompile_headers(inlay_compiler PRIVATE <inlay/compiler/ir/mlir.h>)
# The time goes in LLVM's own libraries, so more optimisation here would only slow the build.
target_compile_options(inlay_compiler PRIVATE $<$<CONFIG:Release>:-O1> -ffunction-sections)
# See cache/fork_guard.cpp.
target_link_options(inlay_compiler INTERFACE
  LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort)
if(NOT LLVM_ENABLE_RTTI)
  target_compile_options(inlay_compiler PUBLIC -fno-rtti)
endif()
target_link_libraries(inlay_compiler PUBLIC
  inlay::runtime inlay_layout
  MLIRArithDialect MLIRArithToLLVM MLIRBuiltinToLLVMIRTranslation MLIRControlFlowToLLVM
  MLIRLLVMToLLVMIRTranslation MLIRParser MLIRSCFToControlFlow MLIRTransforms
  inlay_llvm)
