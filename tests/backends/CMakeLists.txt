reprise_add_tests(backends reprise_cpu reprise_reference
                  SHARING harness.cpp ops_test.cpp adapters_test.cpp arranged_test.cpp encoder_ops_test.cpp)

add_test(NAME Kernels.ShareNoCodeBetweenInstructionSets
         COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/check_kernel_symbols.sh ${CMAKE_NM} $<TARGET_FILE:reprise_cpu>)
set_tests_properties(Kernels.ShareNoCodeBetweenInstructionSets PROPERTIES LABELS backends)
