add_library(tilewise_bench STATIC accuracy.cpp cases.cpp floor.cpp measure.cpp mirror.cpp paging.cpp workload.cpp)
target_include_directories(tilewise_bench PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tilewise_bench PUBLIC tilewise_engine)
