#pragma once

#include "server/protocols/inquiry.h"

namespace reprise::server {

// The messages and tools of OpenAI's chat protocol, and what else shapes its prompt.
void readChat(const Service& service, const Body& body, Generator::Request& request);

}  // namespace reprise::server
