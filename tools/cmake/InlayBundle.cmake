include_guard(GLOBAL)
# A function keeps the policies of its definition, whatever the caller's are.
cmake_policy(PUSH)
cmake_policy(VERSION 3.22)

# inlay_add_bundle(TARGET OUTPUT FILE [RANKS R] [TUNING_FILE FILE] [OPTIONS OPTION...]
#                  KERNELS KERNEL [name=value...] [KERNEL [name=value...]]...)
#
# Adds TARGET, which is built by default and runs `inlay bundle`. OUTPUT is relative to the current
# binary folder, and the other files to the current source folder. The bundle is made again when
# Inlay, the tuning file, a kernel's file or a header that it includes has changed.
function(inlay_add_bundle target)
  cmake_parse_arguments(PARSE_ARGV 1 bundle "" "OUTPUT;RANKS;TUNING_FILE" "KERNELS;OPTIONS")
  set(call "inlay_add_bundle(${target})")
  if(NOT TARGET inlay::cli)
    message(FATAL_ERROR "${call} needs the inlay command, and this Inlay was built with "
                        "INLAY_BUILD_COMPILER=OFF.")
  elseif(DEFINED bundle_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "${call} does not take \"${bundle_UNPARSED_ARGUMENTS}\". "
                        "Kernels and their parameters go after KERNELS.")
  elseif(DEFINED bundle_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "${call} has no value after ${bundle_KEYWORDS_MISSING_VALUES}.")
  elseif(NOT DEFINED bundle_OUTPUT OR NOT DEFINED bundle_KERNELS)
    message(FATAL_ERROR "${call} needs OUTPUT and KERNELS.")
  endif()

  cmake_path(ABSOLUTE_PATH bundle_OUTPUT BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" NORMALIZE)
  cmake_path(GET bundle_OUTPUT PARENT_PATH output_folder)
  set(options -o "${bundle_OUTPUT}" ${bundle_OPTIONS})
  set(inputs "$<TARGET_FILE:inlay::cli>" "$<TARGET_FILE:inlay::inlay>" "$<TARGET_FILE:inlay::runtime>")
  if(DEFINED bundle_RANKS)
    list(APPEND options --ranks "${bundle_RANKS}")
  endif()
  if(DEFINED bundle_TUNING_FILE)
    cmake_path(ABSOLUTE_PATH bundle_TUNING_FILE NORMALIZE)
    list(APPEND options --tuning-file "${bundle_TUNING_FILE}")
    list(APPEND inputs "${bundle_TUNING_FILE}")
  else()
    # Otherwise the result would depend on what the user who builds it happens to have tuned.
    list(APPEND options --untuned)
  endif()

  set(cpp_files "")
  foreach(word IN LISTS bundle_KERNELS)
    string(TOLOWER "${word}" lower)
    if(word MATCHES "^[A-Za-z0-9_]+=" OR
       NOT lower MATCHES "^(.+\\.(cpp|cc|cxx|c\\+\\+|c|cu|h|hpp|cuh|mlir))(:[^/]*)?$")
      continue()
    endif()
    string(LENGTH "${CMAKE_MATCH_1}" length)
    string(SUBSTRING "${word}" 0 ${length} file)
    cmake_path(ABSOLUTE_PATH file NORMALIZE)
    list(APPEND inputs "${file}")
    if(NOT CMAKE_MATCH_2 STREQUAL "mlir")
      list(APPEND cpp_files "${file}")
    endif()
  endforeach()

  set(environment "")
  set(find_headers "")
  if(cpp_files)
    if(NOT CMAKE_CXX_COMPILER_LOADED)
      message(FATAL_ERROR "${call} has a C++ file, so the project has to enable the language CXX.")
    endif()
    list(REMOVE_DUPLICATES cpp_files)
    set(environment "CXX=${CMAKE_CXX_COMPILER}")
    set(depfile "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.d")
    set(find_headers
      COMMAND "${CMAKE_CXX_COMPILER}" -std=c++20 -MM -MQ "${bundle_OUTPUT}"
              "-I$<JOIN:$<TARGET_PROPERTY:inlay::inlay,INTERFACE_INCLUDE_DIRECTORIES>,$<SEMICOLON>-I>"
              -x c++ ${cpp_files} > "${depfile}"
      DEPFILE "${depfile}")
  endif()

  # Files keep the names that they were given, so that a fault's message has no path of the builder.
  add_custom_command(OUTPUT "${bundle_OUTPUT}"
    ${find_headers}
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${output_folder}"
    COMMAND "${CMAKE_COMMAND}" -E env ${environment}
            "$<TARGET_FILE:inlay::cli>" bundle ${options} ${bundle_KERNELS}
    DEPENDS ${inputs}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Bundling the kernels of ${target}"
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(${target} ALL DEPENDS "${bundle_OUTPUT}")
endfunction()

cmake_policy(POP)
