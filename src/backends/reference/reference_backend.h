#pragma once

#include <memory>

#include "program/backend.h"

namespace reprise {

// Plain scalar fp32 on one thread: slow, and short enough to check by eye. Other back ends are tested against it.
std::unique_ptr<Backend> makeReferenceBackend();

}  // namespace reprise
