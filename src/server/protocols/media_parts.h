#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "formats/json_field.h"
#include "reprise/request.h"
#include "server/protocols/inquiry.h"
#include "server/service.h"

namespace reprise::server {

std::string encodeBase64(std::string_view bytes);

// An image or audio part of any protocol, with the bytes of its file. It gives nothing for a part of another type, and
// throws for one that the model cannot take or that does not hold its data. No URL or path ever leaves here.
std::optional<Message::MessageContent> readMediaPart(const Service& service, const JsonField& part);

// Replaces each audio part with its transcript, and then calls `answer`. With a clip that is new, both happen later, on
// the listener's thread: there the work holds up no other chat, and ends when the client leaves. So `answer` may borrow
// nothing but the service.
Outcome afterHearing(const Service& service, Dialect dialect, Inquiry inquiry, const Wake& wake,
                     std::function<Outcome(const Inquiry&)> answer);

}  // namespace reprise::server
