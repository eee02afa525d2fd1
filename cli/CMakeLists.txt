find_package(CLI11 REQUIRED)

add_executable(tilewise_cli
    bench.cpp compare.cpp doctor.cpp enable.cpp env.cpp explain.cpp flash_attention.cpp hosts.cpp inspection.cpp main.cpp
    run.cpp tune.cpp)
set_target_properties(tilewise_cli PROPERTIES OUTPUT_NAME tilewise)
target_link_libraries(tilewise_cli PRIVATE tilewise_measure tilewise_child_process tilewise_matmul_table CLI11::CLI11
                                           nlohmann_json::nlohmann_json)
add_dependencies(tilewise_cli ggml-tilewise ggml-tilewise-ollama tilewise-preload)
# Nothing here is hot, and the two header-only libraries take most of the build's time when optimized.
target_compile_options(tilewise_cli PRIVATE -O0)
