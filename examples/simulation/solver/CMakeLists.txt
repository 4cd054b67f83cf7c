add_library(solver STATIC solver.cpp)
target_include_directories(solver PUBLIC .)
target_link_libraries(solver PRIVATE fluxes)
