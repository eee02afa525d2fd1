target_sources(tilewise_tests PRIVATE ../../support/cuda.cpp)
