#pragma once

// NVIDIA's libraries are loaded only when they are needed, so that the program starts without them.
namespace reprise::cuda {

enum class Library { kNccl, kCublas };

// Throws where the library is not installed.
void* addressIn(Library library, const char* symbol);

template <class Function>
Function* findIn(Library library, const char* symbol) {
  return reinterpret_cast<Function*>(addressIn(library, symbol));
}

}  // namespace reprise::cuda
