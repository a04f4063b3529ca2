#pragma once

#include <vector>

#include "server/http/site.h"

namespace reprise::server {

// The chat page, whose files under page/ are part of the program.
std::vector<Endpoint> pageEndpoints();

}  // namespace reprise::server
