add_executable(example_attention attention.c)
target_link_libraries(example_attention PRIVATE tilewise::tilewise)
add_test(NAME example_attention COMMAND example_attention)
set_tests_properties(example_attention PROPERTIES PASS_REGULAR_EXPRESSION "^1 2 4\n$")
