#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cuda/kernels/step.h"
#include "backends/cuda/placer.h"
#include "program/program.h"

namespace reprise::cuda {

// StepInputs on the device, at addresses that never change. Pages and slots go there as addresses, which spares the
// kernels a lookup.
class StepBuffers {
 public:
  StepBuffers(const Program& program, const StepLimits& limits, Placer& placer);

  // The stream must have finished the step before.
  void upload(Stream& stream, const StepInputs& inputs, std::span<const DevicePool> pools) const;

  StepView view() const;
  RowSet rowsOf(Rows kind) const;
  std::byte* const* pages() const { return onDevice<std::byte*>(pages_); }
  const int* tableStarts(int group) const { return onDevice<int>(startsOf(group)); }
  View input(InputId id) const { return inputs_[static_cast<size_t>(id)].view(0); }
  View features(int firstChannel) const { return features_.view(firstChannel); }

 private:
  struct StagedRows {
    Staged memory;
    int width = 0;

    View view(int first) const { return {Placer::offsetBy<float>(memory.device, sizeof(float) * first), width}; }
    void put(int row, const float* values) const;
    void upload(Stream& stream, int rows) const;
  };

  template <class T>
  const T* onDevice(size_t offset) const {
    return Placer::offsetBy<T>(block_.device, offset);
  }
  template <class T>
  T* onHost(size_t offset) const {
    return reinterpret_cast<T*>(block_.host + offset);
  }
  size_t startsOf(int group) const { return tableStarts_ + sizeof(int) * group * maxSequences_; }
  int writePageTables(const StepInputs& inputs, std::span<const DevicePool> pools) const;

  std::vector<Reach> groups_;
  int maxSequences_;
  int pageSize_;
  // Offsets in one block, which starts with the counts. The pages come last, so that one copy takes just those in use.
  size_t rows_;
  size_t sequences_;
  size_t outputRows_;
  size_t tableStarts_;
  size_t pages_;
  Staged block_;
  std::vector<StagedRows> inputs_;
  StagedRows features_;
};

}  // namespace reprise::cuda
