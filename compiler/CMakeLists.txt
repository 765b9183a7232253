include(InlayMlir)

file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/generated")
foreach(kind dialect enum attrdef typedef op-interface op)
  inlay_tablegen(${kind}.h.inc -gen-${kind}-decls)
  inlay_tablegen(${kind}.cpp.inc -gen-${kind}-defs)
endforeach()
add_custom_target(inlay_generated DEPENDS ${generated})

add_library(inlay_layout STATIC
  layout/lines.cpp layout/movement.cpp layout/register_layout.cpp layout/reshaping.cpp
  layout/row_gather.cpp layout/shared_layout.cpp)
inlay_configure_target(inlay_layout)
set_target_properties(inlay_layout PROPERTIES CXX_VISIBILITY_PRESET hidden)

# Everything that sees MLIR. Of its names only those of this folder's headers are exported.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/compiler/layout/")
add_library(inlay_compiler OBJECT ${sources})
add_dependencies(inlay_compiler inlay_generated)
inlay_configure_target(inlay_compiler)
inlay_compile_by_folder(inlay_compiler ${sources})
set_target_properties(inlay_compiler PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(inlay_compiler SYSTEM PUBLIC
  ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS} "${CMAKE_CURRENT_BINARY_DIR}/generated")
target_precompile_headers(inlay_compiler PRIVATE <inlay/compiler/ir/mlir.h>)
# The time goes in LLVM's own libraries, so more optimisation here would only slow the build.
target_compile_options(inlay_compiler PRIVATE $<$<CONFIG:Release>:-O1> -ffunction-sections)
# See support/fork_guard.cpp.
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
