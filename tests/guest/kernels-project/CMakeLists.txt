cmake_minimum_required(VERSION 3.25)
set(CMAKE_CUDA_ARCHITECTURES 90-real)
project(kernels LANGUAGES CUDA)

# nvcc's front end takes about 180 MiB for any file, however small.
foreach(NUMBER 1 2 3)
  configure_file(fill.cu.in fill${NUMBER}.cu @ONLY)
  list(APPEND sources fill${NUMBER}.cu)
endforeach()
add_library(fill SHARED ${sources})
set_target_properties(fill PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/kernels)
# So that a test can find the device code.
target_compile_options(fill PRIVATE --no-compress)
