# These run on the stand-in and on a card.
add_library(reprise_cuda_host_suites OBJECT engine_test.cpp graph_session_test.cpp omni_test.cpp pick_test.cpp)
target_link_libraries(reprise_cuda_host_suites PUBLIC reprise_api reprise_cuda api_shared)

# With these objects, the whole product finds the stand-in's GPUs, even in a build without nvcc.
add_library(reprise_gpu_standin OBJECT ${PROJECT_SOURCE_DIR}/src/device/gpu.cpp)
target_link_libraries(reprise_gpu_standin PUBLIC reprise_cuda_standin INTERFACE $<TARGET_OBJECTS:reprise_cuda_standin>)

add_executable(cuda_host_test standin_test.cpp $<TARGET_OBJECTS:api_shared>)
target_link_libraries(cuda_host_test PRIVATE reprise_gpu_standin reprise_cuda_host_suites)
gtest_discover_tests(cuda_host_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES LABELS cuda)

if(TARGET reprise_cuda_card)
  add_executable(cuda_host_card_test EXCLUDE_FROM_ALL $<TARGET_OBJECTS:api_shared>)
  target_link_libraries(cuda_host_card_test PRIVATE reprise_cuda_host_suites)
endif()

if(TARGET reprise_command AND REPRISE_TEST_PYTHON AND NOT CMAKE_CROSSCOMPILING)
  add_executable(reprise_standin ${PROJECT_SOURCE_DIR}/src/cli/main.cpp)
  target_link_libraries(reprise_standin PRIVATE reprise_gpu_standin reprise_cli)
  add_test(NAME Cuda.commands
           COMMAND ${REPRISE_TEST_PYTHON} -B -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_commands.py)
  set_tests_properties(Cuda.commands PROPERTIES LABELS "cuda;python" ENVIRONMENT REPRISE_BIN=$<TARGET_FILE:reprise_standin>)
endif()
