# Sets `kernel_sets` to the files of this folder that the build compiles, the fastest first. For the tests, it also sets
# `native_sets` to those that this processor runs.

# The compiler is asked, since CMAKE_SYSTEM_PROCESSOR does not follow flags such as -arch and -m32.
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" TARGETS_X86_64)
check_symbol_exists(__aarch64__ "" TARGETS_AARCH64)
if(TARGETS_X86_64)
    set(known_sets avx512_vnni avx512 avx_vnni avx2 portable)
elseif(TARGETS_AARCH64)
    set(known_sets neon portable)
else()
    set(known_sets portable)
endif()

# -Dkernel_sets=avx2 leaves the others out, for a quicker build. `portable` stays, so that some set always runs.
if(kernel_sets)
    set(unknown_sets ${kernel_sets})
    list(REMOVE_ITEM unknown_sets ${known_sets})
    if(unknown_sets)
        message(FATAL_ERROR "kernel_sets must be among ${known_sets}, not ${unknown_sets}")
    endif()
    list(JOIN kernel_sets "|" chosen)
    list(FILTER known_sets INCLUDE REGEX "^(${chosen}|portable)$")
endif()
set(kernel_sets ${known_sets})

# Asked at each configuration, since a build folder can move between machines. -Dnative_sets=... imitates another.
if((TILEWISE_BUILD_TESTS OR TILEWISE_SANITIZE) AND NOT CMAKE_CROSSCOMPILING AND NOT DEFINED native_sets)
    set(questions ${kernel_sets})
    if(TARGETS_X86_64)
        list(APPEND questions avx512_bf16)  # the second set of avx512_vnni.cpp
    endif()
    list(TRANSFORM questions REPLACE ".+" "if (tilewise::cpu::has_\\0()) puts(\"\\0\")")
    file(WRITE ${PROJECT_BINARY_DIR}/native_sets.cpp
         "#include <stdio.h>\n#include \"${CMAKE_CURRENT_LIST_DIR}/../processor.h\"\nint main() { ${questions}; }\n")
    try_run(NATIVE_SETS_STATUS NATIVE_SETS_COMPILED ${PROJECT_BINARY_DIR} ${PROJECT_BINARY_DIR}/native_sets.cpp
            COMPILE_OUTPUT_VARIABLE log RUN_OUTPUT_VARIABLE answers)
    if(NOT NATIVE_SETS_COMPILED OR NOT NATIVE_SETS_STATUS EQUAL 0)
        message(FATAL_ERROR "Cannot tell which instruction sets this processor has:\n${log}")
    endif()
    string(REGEX MATCHALL "[a-z0-9_]+" native_sets "${answers}")
endif()

# Instrumenting one file takes over a minute, and they all have the same source.
if(TILEWISE_SANITIZE AND native_sets)
    list(GET native_sets 0 kernel_sets)
endif()
