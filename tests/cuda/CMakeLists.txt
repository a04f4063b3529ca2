# The stand-in switches stacks in assembly.
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|aarch64|arm64")
  return()
endif()

# Objects, so that they take the place of reprise_cuda_card in a program that links both.
set(backend ${PROJECT_SOURCE_DIR}/src/backends/cuda)
file(GLOB kernels CONFIGURE_DEPENDS ${backend}/kernels/*.cu)
file(GLOB standin CONFIGURE_DEPENDS standin/*.cpp)
list(FILTER standin EXCLUDE REGEX "_test\\.cpp$")
add_library(reprise_cuda_standin OBJECT ${standin} ${kernels} ${backend}/card/runtime.cpp)
target_include_directories(reprise_cuda_standin PUBLIC .. . standin)
target_link_libraries(reprise_cuda_standin PUBLIC reprise_cuda)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
# Without the processor's own fused multiply-add, each is a call. ThreadSanitizer cannot follow fibers.
set(device_options -O2 -fno-strict-aliasing -fno-math-errno -fno-sanitize=thread -Wno-unknown-pragmas)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_CROSSCOMPILING)
  file(STRINGS /proc/cpuinfo has_fma REGEX "^flags.* fma " LIMIT_COUNT 1)
  list(APPEND device_options $<$<BOOL:${has_fma}>:-mfma>)
endif()
set_source_files_properties(${kernels} standin/grid.cpp PROPERTIES COMPILE_OPTIONS "${device_options}")
# A shadow stack would refuse a return on another stack.
set_source_files_properties(standin/fiber.cpp PROPERTIES COMPILE_OPTIONS "${device_options};-fcf-protection=none")

# These run on the stand-in and on a card. The op suite and the models' fixtures are the other back ends' own.
file(GLOB suites CONFIGURE_DEPENDS *_test.cpp)
add_library(reprise_cuda_suites OBJECT ${suites})
target_link_libraries(reprise_cuda_suites PUBLIC reprise_cuda backends_shared models_shared)
set(shared_objects $<TARGET_OBJECTS:backends_shared> $<TARGET_OBJECTS:models_shared>)

file(GLOB standin_suites CONFIGURE_DEPENDS standin/*_test.cpp)
add_executable(cuda_test ${standin_suites} ${shared_objects})
target_link_libraries(cuda_test PRIVATE reprise_cuda_suites reprise_cuda_standin)
target_compile_definitions(cuda_test PRIVATE REPRISE_KERNELS="${backend}/kernels")
gtest_discover_tests(cuda_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES TEST_FILTER "Cuda*"
                     PROPERTIES LABELS cuda)

if(TARGET reprise_cuda_card)
  add_executable(cuda_card_test EXCLUDE_FROM_ALL ${shared_objects})
  target_link_libraries(cuda_card_test PRIVATE reprise_cuda_suites reprise_cuda_card)

  if(REPRISE_TEST_PYTHON)
    add_test(NAME CudaKernels.CompileAsIntended
             COMMAND ${REPRISE_TEST_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/check_kernels.py $<TARGET_FILE:reprise_cuda_card>
                     ${REPRISE_CUDA_CODES})
    set_tests_properties(CudaKernels.CompileAsIntended PROPERTIES LABELS "cuda;python" SKIP_RETURN_CODE 77)
  endif()
endif()

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/host/CMakeLists.txt)
  add_subdirectory(host)
endif()
