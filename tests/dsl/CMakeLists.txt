add_library(inlay_dsl_harness STATIC
  guarded.cpp harness.cpp kernels/products.cpp kernels/collective/sharded.cpp kernels/collective/soak.cpp
  kernels/collective/soak_experts.cpp kernels/collective/soak_matmuls.cpp
  lines.cpp semantics.cpp)
inlay_configure_target(inlay_dsl_harness)
target_link_libraries(inlay_dsl_harness PUBLIC inlay_test_main inlay::inlay)
target_compile_options(inlay_dsl_harness PRIVATE -O1)

inlay_add_test(dsl ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  array_test.cpp
  control_test.cpp
  copy_test.cpp
  first_read_test.cpp
  schedules/grid_test.cpp
  guarded_test.cpp
  indexed_test.cpp
  large_kernel_test.cpp
  math_test.cpp
  misuse_test.cpp
  ptx_test.cpp
  random_copies_test.cpp
  random_expressions_test.cpp
  random_misuse_test.cpp
  reduce_store_test.cpp
  ref_test.cpp
  sparse_metadata_test.cpp
  dynamic_semaphores_test.cpp
  sync_test.cpp
  value_test.cpp
  wgmma_test.cpp)

inlay_add_test(algorithms ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  algorithms/random_test.cpp
  algorithms/scan_test.cpp
  algorithms/sorting_test.cpp)

inlay_add_test(arrays ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  bits_test.cpp
  habits_test.cpp
  joining_test.cpp)

inlay_add_test(memory ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  atomics_test.cpp
  table_test.cpp
  views_test.cpp)

inlay_add_test(blocks ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  pipelines/block_call_misuse_test.cpp
  pipelines/block_call_test.cpp
  pipelines/block_order_test.cpp
  debug_print_test.cpp
  dot_test.cpp
  schedules/dynamic_scheduling_test.cpp)

inlay_add_test(plain ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  plain/gather_test.cpp
  plain/hazards_test.cpp
  plain/movement_test.cpp
  plain/plan_test.cpp
  plain/ragged_test.cpp
  plain/random_loops_test.cpp)

inlay_add_test(kernels ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  kernels/collective/all_gather_matmul_test.cpp
  kernels/assembly_test.cpp
  kernels/block_matmul/block_matmul_test.cpp
  kernels/rows/row_kernels_test.cpp)

inlay_add_test(faults ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  fault_test.cpp
  in_place_test.cpp
  variants_test.cpp
  watchdog_test.cpp)

inlay_add_test(matmul ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  kernels/matmul/matmul_epilogue_test.cpp
  kernels/matmul/matmul_schedules_test.cpp
  kernels/matmul/matmul_test.cpp
  kernels/matmul/matmul_tuning_test.cpp
  kernels/matmul/matmul_variants_test.cpp
  parts/parts_test.cpp
  pipelines/pipeline_test.cpp
  schedules/stream_k_test.cpp)

inlay_add_test(products ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  kernels/grouped_matmul/grouped_matmul_test.cpp
  kernels/matmul/exact_product.cpp
  kernels/matmul/matmul_kinds_test.cpp
  kernels/quantize/quantize_test.cpp
  kernels/quantized_matmul/quantized_matmul_test.cpp)

inlay_add_test(attention ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  kernels/attention/attention_extremes_test.cpp
  kernels/attention/attention_test.cpp
  pipelines/item_queue_test.cpp
  pipelines/queue_test.cpp)

inlay_add_test(paged ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  kernels/merge_attention/merge_attention_test.cpp
  kernels/paged_attention/paged_attention_test.cpp
  kernels/paged_attention/paged_faults_test.cpp)

inlay_add_test(backward ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  kernels/attention_backward/attention_backward_test.cpp)

inlay_add_test(collective ON_DEVICES LIBRARIES inlay_dsl_harness SOURCES
  kernels/collective/collective_test.cpp
  kernels/collective/reduce_scatter_test.cpp
  kernels/collective/tuning_grid_test.cpp)
inlay_add_test(serving ON_DEVICES LIBRARIES inlay_dsl_harness inlay_command SOURCES
  inbox_test.cpp
  kernels/collective/all_reduce_test.cpp
  kernels/collective/random_collectives_test.cpp
  kernels/collective/streams_test.cpp
  kernels/expert_parallel/expert_parallel_test.cpp)
set_source_files_properties(kernels/attention/attention_test.cpp kernels/products.cpp
  kernels/paged_attention/paged_attention_test.cpp
  kernels/attention_backward/attention_backward_test.cpp
  kernels/matmul/exact_product.cpp kernels/collective/tuning_grid_test.cpp  PROPERTIES COMPILE_OPTIONS -O2)
set_property(TEST dsl dsl.cuda blocks blocks.cuda plain plain.cuda kernels kernels.cuda faults faults.cuda
  matmul matmul.cuda attention attention.cuda collective collective.cuda
  algorithms algorithms.cuda arrays arrays.cuda memory memory.cuda products products.cuda
  paged paged.cuda backward backward.cuda serving serving.cuda
  APPEND PROPERTY ENVIRONMENT INLAY_VERIFY_PASSES=1)

find_program(INLAY_PTXAS ptxas HINTS ${CUDAToolkit_BIN_DIR})
if(INLAY_PTXAS)
  add_test(NAME kernels.ptxas COMMAND kernels_test "[ptxas]")
  set_tests_properties(kernels.ptxas PROPERTIES ENVIRONMENT "INLAY_PTXAS=${INLAY_PTXAS}")
else()
  message(STATUS "No ptxas: leaving out the test that assembles the library kernels")
endif()

# Native control flow on a recorded value must not compile, and the error must say what to use.
set(native_if "if (v) return;")
set(native_and "(void)(v && v);")
set(native_choice "(void)(v ? 1 : 2);")
foreach(name native_if native_and native_choice)
  file(CONFIGURE OUTPUT ${name}.cpp
    CONTENT "#include <inlay/dsl/value.h>\nvoid f(const inlay::Value& v) { ${${name}} }\n")
  add_test(NAME dsl.${name}
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only "-I${INLAY_INCLUDE_DIR}" ${name}.cpp)
  set_tests_properties(dsl.${name} PROPERTIES PASS_REGULAR_EXPRESSION "use when\\(\\) for")
endforeach()
