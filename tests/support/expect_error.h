#pragma once

#include <gmock/gmock.h>

#include "reprise/error.h"

namespace reprise::testing {

// Matches a callable that throws an Error of this kind whose message holds all the given words.
template <class... Words>
auto failsWith(ErrorKind kind, const Words&... words) {
  return ::testing::Throws<Error>(::testing::AllOf(::testing::Property(&Error::kind, kind),
                                                   ::testing::Property(&Error::what, ::testing::HasSubstr(words))...));
}

}  // namespace reprise::testing
