#pragma once

#include <cstring>

namespace reprise {

template <class T>
T loadUnaligned(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void storeUnaligned(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

}  // namespace reprise
