add_library(tilewise_child_process STATIC child_process.cpp)
target_include_directories(tilewise_child_process PUBLIC .)

# All that does not depend on the layout of a host's tables.
add_library(tilewise_plugin_objects OBJECT
    attention_node.cpp batch_hint.cpp executor.cpp host.cpp node_view.cpp plugin.cpp probe.cpp product_node.cpp
    usage.cpp)
target_link_libraries(tilewise_plugin_objects PUBLIC tilewise_engine tilewise_child_process ${CMAKE_DL_LIBS})

add_library(ggml-tilewise MODULE admission.cpp product_policy.cpp race.cpp tables.cpp weight_buffers.cpp)
target_link_libraries(ggml-tilewise PRIVATE tilewise_plugin_objects OpenMP::OpenMP_CXX)
tilewise_export_only(ggml-tilewise exports.map)

add_library(ggml-tilewise-ollama MODULE
    ollama/admission.cpp ollama/cpu_device.cpp ollama/guest.cpp ollama/tables.cpp ollama/team.cpp)
target_link_libraries(ggml-tilewise-ollama PRIVATE tilewise_plugin_objects)
tilewise_export_only(ggml-tilewise-ollama exports.map)

add_library(tilewise-preload MODULE preload.c)
target_compile_definitions(tilewise-preload PRIVATE _GNU_SOURCE)
target_link_libraries(tilewise-preload PRIVATE ${CMAKE_DL_LIBS})
