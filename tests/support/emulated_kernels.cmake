# Adds to the tests each x86 set that this processor lacks: the engine's own file, compiled over SIMDe.
set(emulated_sets ${kernel_sets})
list(FILTER emulated_sets INCLUDE REGEX "^avx")
set(wholly_native ${native_sets})
if(NOT avx512_bf16 IN_LIST native_sets AND NOT TILEWISE_SANITIZE)
    list(REMOVE_ITEM wholly_native avx512_vnni)
endif()
list(REMOVE_ITEM emulated_sets ${wholly_native})
if(NOT emulated_sets)
    return()
endif()

find_path(SIMDE_HEADERS simde/x86/avx512.h)
if(NOT SIMDE_HEADERS)
    # `make gpu-check` can do without. The test that each set runs will fail.
    message(NOTICE "The tests leave out ${emulated_sets}, which this processor runs only over SIMDe")
    return()
endif()
add_library(emulated_kernels OBJECT)
foreach(name IN LISTS emulated_sets)
    target_sources(emulated_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src/backends/cpu/isa/${name}.cpp)
    string(TOUPPER ${name} name)
    target_compile_definitions(optimized_tests PRIVATE TILEWISE_EMULATES_${name})
endforeach()
target_include_directories(emulated_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_include_directories(emulated_kernels SYSTEM PRIVATE ${SIMDE_HEADERS})
# GCC warns that wide vectors have no standard way to be passed. In loops that are not unrolled, it also cannot see
# that the first pass sets each sum.
target_compile_options(emulated_kernels PRIVATE -include ${CMAKE_CURRENT_LIST_DIR}/simde_prelude.h -O1 -Wno-psabi
                       $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
# Multiply-adds are then fused, as in the real thing.
if(avx2 IN_LIST native_sets)
    target_compile_options(emulated_kernels PRIVATE -mavx2 -mfma -mf16c)
endif()
# clang-tidy reads these files once, as the engine compiles them.
set_target_properties(emulated_kernels PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(tilewise_tests PRIVATE emulated_kernels)
