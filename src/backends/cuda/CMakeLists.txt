# reprise_cuda is the host's side, in plain C++. It links with reprise_cuda_card, which is the CUDA runtime and the
# kernels as nvcc compiles them, or in tests with a stand-in for both.
set(REPRISE_CUDA AUTO CACHE STRING "Build for NVIDIA GPUs: ON, OFF, or AUTO for where nvcc is found")
set(REPRISE_CUDA_ARCHITECTURES "87;90" CACHE STRING "Such as 86;89, or all. The driver compiles for other cards itself")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(reprise_cuda STATIC EXCLUDE_FROM_ALL ${sources})
target_link_libraries(reprise_cuda PUBLIC reprise_program)

if(NOT REPRISE_CUDA OR (REPRISE_CUDA STREQUAL "AUTO" AND (CMAKE_CROSSCOMPILING OR REPRISE_SANITIZE)))
  return()
endif()
find_package(CUDAToolkit 12.6 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  if(NOT REPRISE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "REPRISE_CUDA needs CUDA 12.6 or later. Put nvcc on the PATH, or set CUDAToolkit_ROOT.")
  endif()
  message(STATUS "The CUDA back end is left out: no nvcc of 12.6 or later was found")
  return()
endif()

set(architectures ${REPRISE_CUDA_ARCHITECTURES})
if(architectures STREQUAL "all")
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" architectures "${known}")
  list(FILTER architectures EXCLUDE REGEX "^[5-7].$")
endif()
list(TRANSFORM architectures PREPEND sm_)
set(REPRISE_CUDA_CODES ${architectures} CACHE INTERNAL "For the check of the machine code")
list(JOIN architectures "," architectures)

# The kernels use nothing newer than sm_80, so one PTX serves every card and the slow front end runs once. CMake's own
# CUDA language is not used: before 3.25 it knows no C++20.
set(flags -std=c++20 -O2 --expt-relaxed-constexpr --fmad=false -Xcompiler -fPIC -ccbin ${CMAKE_CXX_COMPILER}
          -arch=compute_80 -code=compute_80,${architectures}
          -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
file(GLOB card CONFIGURE_DEPENDS card/*.cpp)
foreach(kernel IN LISTS kernels)
  cmake_path(GET kernel FILENAME name)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${kernel} DEPFILE ${object}.d COMMENT "Compiling ${name} with nvcc" VERBATIM
                     COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} ${flags}
                             -MD -MF ${object}.d -o ${object} -c ${kernel})
  list(APPEND card ${object})
endforeach()

# The static runtime looks for the driver only when it is called, so the program starts without one.
add_library(reprise_cuda_card STATIC ${card})
target_link_libraries(reprise_cuda_card PRIVATE reprise_base CUDA::cudart_static)
target_link_libraries(reprise_cuda INTERFACE reprise_cuda_card)
