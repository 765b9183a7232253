set(tutorial "${PROJECT_SOURCE_DIR}/docs/tutorial")
file(GLOB kernel_files CONFIGURE_DEPENDS "${tutorial}/*.cpp")
list(REMOVE_ITEM kernel_files "${tutorial}/1_main.cpp")

inlay_add_test(tutorial ON_DEVICES SOURCES tutorial_test.cpp exported_kernels.cpp ${kernel_files}
  LIBRARIES inlay_command)

file(GLOB plain_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/docs/examples/plain/*.cpp")
inlay_add_test(plain_examples ON_DEVICES
  SOURCES plain_examples_test.cpp exported_kernels.cpp ${plain_files} LIBRARIES inlay_command)

add_executable(tutorial_main "${tutorial}/1_main.cpp" "${tutorial}/1_saxpy.cpp")
inlay_configure_target(tutorial_main)
target_compile_options(tutorial_main PRIVATE -O0)
target_link_libraries(tutorial_main PRIVATE inlay::inlay)
add_test(NAME tutorial_main COMMAND tutorial_main)
# It takes a GPU if there is one.
set_tests_properties(tutorial_main PROPERTIES RESOURCE_LOCK gpu)

inlay_add_test(pages SOURCES pages_test.cpp LIBRARIES inlay_command)
target_compile_definitions(pages_test PRIVATE "INLAY_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

add_executable(moe_layer_test "${PROJECT_SOURCE_DIR}/docs/examples/moe_layer.cpp")
inlay_configure_target(moe_layer_test)
target_compile_options(moe_layer_test PRIVATE -O1)
target_link_libraries(moe_layer_test PRIVATE inlay::inlay)
add_test(NAME moe_layer COMMAND moe_layer_test)

add_executable(tensor_parallel_mlp "${PROJECT_SOURCE_DIR}/docs/examples/tensor_parallel_mlp.cpp")
inlay_configure_target(tensor_parallel_mlp)
target_compile_options(tensor_parallel_mlp PRIVATE -O1)
target_link_libraries(tensor_parallel_mlp PRIVATE inlay::inlay)
add_test(NAME mlp COMMAND tensor_parallel_mlp)
add_test(NAME mlp.processes COMMAND sh -c
  [[export INLAY_SIZE=2 INLAY_JOB=$$; INLAY_RANK=1 "$0" & INLAY_RANK=0 "$0" && wait $!]]
  $<TARGET_FILE:tensor_parallel_mlp>)
set_tests_properties(mlp mlp.processes PROPERTIES RESOURCE_LOCK gpu)

add_executable(expert_parallel_moe "${PROJECT_SOURCE_DIR}/docs/examples/expert_parallel_moe.cpp")
inlay_configure_target(expert_parallel_moe)
target_compile_options(expert_parallel_moe PRIVATE -O1)
target_link_libraries(expert_parallel_moe PRIVATE inlay::inlay)
add_test(NAME expert_parallel_moe COMMAND expert_parallel_moe)
set_tests_properties(expert_parallel_moe PROPERTIES RESOURCE_LOCK gpu)

# With these names, tools/pack.sh takes it along with the other GPU tests.
if(TARGET CUDA::cudart_static)
  add_executable(graph_capture_test "${PROJECT_SOURCE_DIR}/docs/examples/graph_capture.cpp")
  inlay_configure_target(graph_capture_test)
  target_compile_options(graph_capture_test PRIVATE -O1)
  target_link_libraries(graph_capture_test PRIVATE inlay::inlay CUDA::cudart_static)
  add_test(NAME graph_capture.cuda COMMAND graph_capture_test)
  set_tests_properties(graph_capture.cuda PROPERTIES SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu)
endif()
