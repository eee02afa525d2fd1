add_library(tilewise_bench STATIC
    accuracy.cpp break_even.cpp cases.cpp decoder.cpp floor.cpp measure.cpp mirror.cpp paging.cpp workload.cpp)
target_include_directories(tilewise_bench PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tilewise_bench PUBLIC tilewise_engine)

if(TILEWISE_CUDA AND NOT SKBUILD)
    add_subdirectory(gpu)
endif()
if(TILEWISE_BUILD_TESTS)
    add_executable(scheduler_costs scheduler_costs.cpp)
    target_link_libraries(scheduler_costs PRIVATE tilewise_bench)
endif()
