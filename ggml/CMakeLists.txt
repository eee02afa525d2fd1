add_library(tilewise_child_process STATIC child_process.cpp)
target_include_directories(tilewise_child_process PUBLIC .)

add_library(ggml-tilewise MODULE
    attention_node.cpp host.cpp node_view.cpp plugin.cpp probe.cpp product_node.cpp product_policy.cpp race.cpp
    tables.cpp usage.cpp weight_buffers.cpp)
target_link_libraries(ggml-tilewise PRIVATE tilewise_engine tilewise_child_process OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
tilewise_export_only(ggml-tilewise exports.map)

add_library(tilewise-preload MODULE preload.c)
target_compile_definitions(tilewise-preload PRIVATE _GNU_SOURCE)
target_link_libraries(tilewise-preload PRIVATE ${CMAKE_DL_LIBS})
