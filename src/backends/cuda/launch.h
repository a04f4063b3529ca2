#pragma once

#include <cstddef>

namespace reprise::cuda {

inline constexpr int kWarp = 32;

struct Grid {
  int x = 1;
  int y = 1;
  int z = 1;
};

// A kernel takes one trivially copyable struct. `entry` is what cudaLaunchKernel takes.
template <class Args>
struct Kernel {
  const void* entry = nullptr;
};

// The compiler of the kernels, whose library of functions their bits depend on.
const char* kernelCompiler();

// Blocks have one dimension, and shared memory is static, so that no kernel needs an attribute set.
struct Launch {
  const void* entry = nullptr;
  Grid grid;
  int threads = 0;
  const void* args = nullptr;  // copied by the launch
  size_t argsBytes = 0;
};

}  // namespace reprise::cuda
