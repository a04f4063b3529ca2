#pragma once

#include <vector>

#include "formats/json_field.h"
#include "reprise/request.h"
#include "server/service.h"

// A message's content, in any protocol. Images and audio come with the bytes of their files: no URL or path ever leaves
// here.
namespace reprise::server {

// A string is its own only part.
std::vector<JsonField> partsOf(const JsonField& content);

// Adds a string, or each of a list of parts. What the model cannot take is refused, but in a tool's result it is only
// noted as left out: an agent cannot help what its tools return.
void addContent(const Service& service, const JsonField& content, Message& message);
void addPart(const Service& service, const JsonField& part, Message& message);

}  // namespace reprise::server
