// The kernels of all ops. They are one unit, since nvcc takes seconds over the headers of each.
#include "backends/cuda/kernels/attention.cuh"
#include "backends/cuda/kernels/experts.cuh"
#include "backends/cuda/kernels/frames.cuh"
#include "backends/cuda/kernels/recurrent.cuh"
#include "backends/cuda/kernels/rows.cuh"
#include "backends/cuda/kernels/tiles.cuh"
#include "backends/cuda/kernels/vectors.cuh"

namespace reprise::cuda {
namespace {

template <class Dots, class Cores>
Kernel<LinearArgs> productKernel(Product product) {
  if (product == Product::kTiles) return kernelOf<LinearArgs, multiplyTiles<Cores>>();
  return product == Product::kVector ? kernelOf<LinearArgs, multiplyVectors<Dots, Product::kVector>>()
                                     : kernelOf<LinearArgs, multiplyVectors<Dots, Product::kVectors>>();
}

template <DType Type>
Kernel<LinearArgs> quantizedKernel(Product product) {
  return productKernel<QuantizedDots<Type>, TensorCores<Type>>(product);
}

template <KvType Type>
Kernel<AttentionArgs> attentionKernelOf(int queries) {
  return queries == kDecodeQueries ? kernelOf<AttentionArgs, attend<Type, kDecodeQueries>>()
                                   : kernelOf<AttentionArgs, attend<Type, kPrefillQueries>>();
}

}  // namespace

#define REPRISE_QUOTE(text) #text
#define REPRISE_VERSION_OF(major, minor) REPRISE_QUOTE(major) "." REPRISE_QUOTE(minor)

const char* kernelCompiler() {
#ifdef __CUDACC__
  return "nvcc " REPRISE_VERSION_OF(__CUDACC_VER_MAJOR__, __CUDACC_VER_MINOR__);
#else
  return "stand-in";
#endif
}

template <class Formula>
Kernel<ElementArgs<Formula>> elementKernel() {
  return kernelOf<ElementArgs<Formula>, fillElements<Formula>>();
}
template Kernel<ElementArgs<formula::Copy>> elementKernel();
template Kernel<ElementArgs<formula::Features>> elementKernel();
template Kernel<ElementArgs<formula::Arrange>> elementKernel();
template Kernel<ElementArgs<formula::Add>> elementKernel();
template Kernel<ElementArgs<formula::Pointwise>> elementKernel();
template Kernel<ElementArgs<formula::Slice>> elementKernel();
template Kernel<ElementArgs<formula::Concat>> elementKernel();
template Kernel<ElementArgs<formula::Gather>> elementKernel();
template Kernel<ElementArgs<formula::Angles>> elementKernel();
template Kernel<ElementArgs<formula::Rope>> elementKernel();
template Kernel<ElementArgs<formula::Mixture>> elementKernel();
template Kernel<ElementArgs<formula::Fold>> elementKernel();
template Kernel<ElementArgs<formula::Filter>> elementKernel();
template Kernel<ElementArgs<formula::Snake>> elementKernel();
template Kernel<ElementArgs<formula::LookUp>> elementKernel();

Kernel<ElementArgs<formula::Unfold>> unfoldKernel() { return kernelOf<ElementArgs<formula::Unfold>, unfold>(); }
Kernel<EmbedArgs> embedKernel() { return kernelOf<EmbedArgs, embed>(); }
Kernel<RunNormArgs> runNormKernel() { return kernelOf<RunNormArgs, normalizeRuns>(); }
Kernel<PrepareArgs> prepareKernel() { return kernelOf<PrepareArgs, prepareRows>(); }
Kernel<ReduceArgs> reduceKernel() { return kernelOf<ReduceArgs, reduceRows>(); }
Kernel<ChooseArgs> chooseKernel() { return kernelOf<ChooseArgs, chooseExperts>(); }
Kernel<AssignArgs> assignKernel() { return kernelOf<AssignArgs, assignSlots>(); }
Kernel<ConvArgs> convKernel() { return kernelOf<ConvArgs, convolve>(); }
Kernel<StoreKvArgs> storeKvKernel() { return kernelOf<StoreKvArgs, storeKv>(); }
Kernel<AttentionArgs> mergeKernel() { return kernelOf<AttentionArgs, mergeSplits>(); }

Kernel<LinearArgs> linearKernel(const Format& format, Product product) {
  if (format.type == DType::kF32) return productKernel<FloatDots<DType::kF32>, FloatCores>(product);
  if (format.type == DType::kF16) return productKernel<FloatDots<DType::kF16>, FloatCores>(product);
  if (format.type == DType::kBf16) return productKernel<FloatDots<DType::kBf16>, FloatCores>(product);
  if (format.type == DType::kQ80) return quantizedKernel<DType::kQ80>(product);
  if (format.type == DType::kQ40) return quantizedKernel<DType::kQ40>(product);
  if (format.type == DType::kQ4K) return quantizedKernel<DType::kQ4K>(product);
  if (format.type == DType::kQ6K) return quantizedKernel<DType::kQ6K>(product);
  // A type without mins has zeros for them, which change no bit.
  return format.halved ? productKernel<QuantizedDots<kAnyQuantized>, TensorCores<kAnyQuantized, true, true>>(product)
                       : productKernel<QuantizedDots<kAnyQuantized>, TensorCores<kAnyQuantized, false, true>>(product);
}

Kernel<AttentionArgs> attentionKernel(KvType type, int queries) {
  if (type == KvType::kF32) return attentionKernelOf<KvType::kF32>(queries);
  return type == KvType::kF16 ? attentionKernelOf<KvType::kF16>(queries) : attentionKernelOf<KvType::kQ8>(queries);
}

Kernel<ScanArgs> scanKernel(int keyDim) {
  const int quads = scanQuadsOf(keyDim);
  if (quads <= 2) return quads == 1 ? kernelOf<ScanArgs, scan<1>>() : kernelOf<ScanArgs, scan<2>>();
  return quads == 4 ? kernelOf<ScanArgs, scan<4>>() : kernelOf<ScanArgs, scan<8>>();
}

}  // namespace reprise::cuda
