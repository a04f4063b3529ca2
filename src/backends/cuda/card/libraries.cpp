#include "backends/cuda/libraries.h"

#include "base/shared_library.h"

namespace reprise::cuda {

void* addressIn(Library library, const char* symbol) {
  if (library == Library::kNccl) {
    static const SharedLibrary nccl({"libnccl.so.2"}, "Install NCCL, or run without --tensor-parallel.");
    return nccl.find<void>(symbol);
  }
  static const SharedLibrary cublas({"libcublas.so.13", "libcublas.so.12"}, "Install the CUDA toolkit's cuBLAS.");
  return cublas.find<void>(symbol);
}

}  // namespace reprise::cuda
