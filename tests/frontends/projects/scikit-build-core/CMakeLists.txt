cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES 80-real)
project(kernels CUDA)

file(GLOB sources *.cu)
add_library(kernels SHARED ${sources})
install(TARGETS kernels DESTINATION kernels)
