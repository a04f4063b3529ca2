reprise_add_tests(video reprise_api SHARING reference_test.cpp)
target_sources(video_test PRIVATE ../api/allocation_counter.cpp)
reprise_add_python_tests(video Video)

# The same comparisons, and the command, on the stand-in for a GPU.
if(TARGET reprise_gpu_standin)
  add_executable(video_cuda_test $<TARGET_OBJECTS:video_shared>)
  target_link_libraries(video_cuda_test PRIVATE reprise_gpu_standin reprise_api reprise_test_support)
  gtest_discover_tests(video_cuda_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 TEST_PREFIX Cuda
                       PROPERTIES LABELS video ENVIRONMENT REPRISE_TEST_DEVICE=cuda)
endif()
if(TARGET reprise_cuda_card)
  add_executable(video_card_test EXCLUDE_FROM_ALL)
  target_link_libraries(video_card_test PRIVATE video_shared)
endif()
if(TARGET reprise_standin)
  add_test(NAME CudaVideo.commands COMMAND ${REPRISE_TEST_PYTHON} -B -m pytest -q -rs -p no:cacheprovider -k lower_precision
                                           ${CMAKE_CURRENT_SOURCE_DIR}/test_commands.py)
  set_tests_properties(CudaVideo.commands PROPERTIES LABELS "video;python" ENVIRONMENT
                                                     "REPRISE_BIN=$<TARGET_FILE:reprise_standin>;REPRISE_TEST_DEVICE=cuda")
endif()
