#pragma once

#include <map>
#include <string>

#include "server/protocols/inquiry.h"

namespace reprise::server {

// A tool as the client knows it. The model sees a flat list of functions.
struct ClientTool {
  std::string name;
  std::string space;      // its namespace, if any
  bool isCustom = false;  // it takes free text, which the model gives as the one argument `input`
};
using ClientTools = std::map<std::string, ClientTool>;  // by the names that the model sees

// Translates the items, tools and settings of OpenAI's Responses protocol.
ClientTools readResponsesInput(const Service& service, const Body& body, Generator::Request& request);

}  // namespace reprise::server
