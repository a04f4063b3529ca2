#pragma once

#include <cstdlib>

#include "support/temp_dir.h"

// A program that includes this leaves nothing in the user's cache folder.
namespace reprise::testing {

inline const TempDir kCacheHome;
inline const int kCacheHomeIsSet = setenv("XDG_CACHE_HOME", kCacheHome.path().c_str(), /*replace=*/1);

}  // namespace reprise::testing
