# A heat simulation with a planted bug, two links away from the only target that has line info.
cmake_minimum_required(VERSION 3.19)
set(CMAKE_CUDA_ARCHITECTURES 75)
project(simulation LANGUAGES CXX CUDA)
set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)

add_subdirectory(fluxes)
add_subdirectory(solver)

add_executable(simulate main.cu)
target_compile_options(simulate PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>)
target_link_libraries(simulate PRIVATE solver)

enable_testing()
add_test(NAME smoke COMMAND simulate 1)
