#pragma once

#include <functional>

#include "server/protocols/inquiry.h"
#include "server/service.h"

namespace reprise::server {

// Replaces each audio part with its transcript, and then calls `answer`. With a clip that is new, both happen later, on
// the listener's thread: there the work holds up no other chat, and ends when the client leaves. So `answer` may borrow
// nothing but the service.
Outcome afterHearing(const Service& service, Dialect dialect, Inquiry inquiry, const Wake& wake,
                     std::function<Outcome(const Inquiry&)> answer);

}  // namespace reprise::server
