add_executable(example_attention attention.c)
target_link_libraries(example_attention PRIVATE tilewise::tilewise)
if(TILEWISE_SANITIZE)
    # The program carries the sanitizers' runtime, and the library needs its C++ part.
    set_target_properties(example_attention PROPERTIES LINKER_LANGUAGE CXX)
endif()
add_test(NAME example_attention COMMAND example_attention)
set_tests_properties(example_attention PROPERTIES PASS_REGULAR_EXPRESSION "^1 2 4\n$")

add_executable(example_paged_decode paged_decode.cpp)
target_link_libraries(example_paged_decode PRIVATE tilewise::tilewise)
add_test(NAME example_paged_decode COMMAND example_paged_decode)

add_executable(example_replayed_decode replayed_decode.cpp)
target_link_libraries(example_replayed_decode PRIVATE tilewise::tilewise)
add_test(NAME example_replayed_decode COMMAND example_replayed_decode)
