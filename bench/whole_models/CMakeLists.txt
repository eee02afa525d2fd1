add_library(tilewise-step-timer MODULE EXCLUDE_FROM_ALL step_timer.c)
target_compile_definitions(tilewise-step-timer PRIVATE _GNU_SOURCE)
target_link_libraries(tilewise-step-timer PRIVATE ${CMAKE_DL_LIBS})
