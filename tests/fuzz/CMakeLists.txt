add_executable(fuzz_descriptions caller.cpp descriptions.cpp guarded_memory.cpp random_ops.cpp)
add_executable(fuzz_settings settings.cpp)
foreach(fuzzer IN ITEMS fuzz_descriptions fuzz_settings)
    target_include_directories(${fuzzer} PRIVATE ..)
    target_link_libraries(${fuzzer} PRIVATE tilewise_engine)
    target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
endforeach()

# The kernels' comparisons are of loop counters. Tracing them would only make each input slower.
if(TILEWISE_SANITIZE STREQUAL "fuzzer")
    set_property(SOURCE ../../src/backends/cpu/isa/${kernel_sets}.cpp TARGET_DIRECTORY tilewise_objects
                 APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
endif()
