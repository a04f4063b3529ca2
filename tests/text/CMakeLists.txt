reprise_add_tests(text reprise_text)
