#pragma once

#include <exception>
#include <new>

#include "reprise/error.h"

namespace reprise {

// Inside a handler of std::exception: what was caught, as the Error that a request reports.
inline Error currentError() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorKind::kCapacity, "the process is out of memory. Send fewer or shorter requests at once."};
  } catch (const std::exception& error) {
    return {ErrorKind::kInternal, error.what()};
  }
}

}  // namespace reprise
