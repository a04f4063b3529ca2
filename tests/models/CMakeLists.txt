reprise_add_tests(models reprise_models reprise_media reprise_text reprise_reference reprise_cpu
                  SHARING model_fixture.cpp)
