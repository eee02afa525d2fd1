add_library(tilewise_measure STATIC
    accuracy.cpp break_even.cpp cases.cpp decoder.cpp floor.cpp measure.cpp mirror.cpp paging.cpp workload.cpp)
target_link_libraries(tilewise_measure PUBLIC tilewise_engine)
