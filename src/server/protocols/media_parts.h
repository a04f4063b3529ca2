#pragma once

#include <optional>

#include "formats/json_field.h"
#include "reprise/request.h"
#include "server/service.h"

namespace reprise::server {

// An image or audio part of any protocol, with the bytes of its file. It gives nothing for a part of another type, and
// throws for one that the model cannot take or that does not hold its data. No URL or path ever leaves here.
std::optional<Message::MessageContent> readMediaPart(const Service& service, const JsonField& part);

}  // namespace reprise::server
