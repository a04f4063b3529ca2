#include "backends/cpu/frames.h"

#include <algorithm>

#include "backends/cpu/projection.h"

// Threads split the frames first, since a signal has many of them and few channels.
namespace reprise::cpu {
namespace {

// Frames that share each panel's trip from memory. It is a multiple of every kernel's tile.
constexpr int kRunFrames = 240;
// Their products with this many panels wait in the second-level cache until they are finished.
constexpr int kHeldPanels = 8;

// A thread's scratch, as one op divides it.
struct FrameScratch {
  FrameScratch(const FrameWindows& op, bool quantized, std::byte* memory) {
    const size_t columns = static_cast<size_t>(op.taps) * op.channels;
    const Carver take{memory, bytes};
    take(windows, static_cast<size_t>(kRunFrames) * op.taps);
    take(zeros, op.channels);
    take(products, size_t{kRunFrames} * kHeldPanels * kPanelChannels);
    take(unfolded, quantized ? columns : 0);
    take(blocks, quantized ? kRunFrames * columns / kSliceColumns : 0);
    if (memory != nullptr) std::fill_n(zeros, op.channels, 0.0F);
  }

  const float** windows = nullptr;  // [frame][tap]
  float* zeros = nullptr;
  float* products = nullptr;
  float* unfolded = nullptr;  // one window's frames, side by side
  InputBlock* blocks = nullptr;
  size_t bytes = 0;
};

bool isQuantized(const Program& program, const FrameConvOp& op) {
  return infoOf(program[op.projection.map.weight].type).quantized();
}

// Calls body(row, its frames, how many of the run came before) for a run of frames that are numbered through the rows.
template <class Body>
void forEachRowOf(Range run, int perRow, Body body) {
  for (int next = run.begin; next < run.end;) {
    const int first = next % perRow;
    const int count = std::min(perRow - first, run.end - next);
    body(next / perRow, Range{first, first + count}, next - run.begin);
    next += count;
  }
}

void findWindows(const Worker& worker, ValueId in, const FrameWindows& windows, Range run, const FrameScratch& own) {
  const RowsView rows = worker[in];
  const ptrdiff_t channels = windows.channels;
  const int perRow = worker.widthOf(in) / windows.channels;
  const bool packed = rows.stride == static_cast<size_t>(worker.widthOf(in));
  const float** next = own.windows;
  forEachRowOf(run, windows.frames(), [&](int row, Range frames, int /*before*/) {
    const StepInputs::Sequence sequence = worker.inputs.sequenceOfRow(row);
    const int first = (sequence.firstRow - row) * perRow;
    const int last = first + sequence.rowCount * perRow - 1;
    for (int index = frames.begin * windows.taps; index < frames.end * windows.taps; ++index) {
      const int32_t source = windows.sources[index];
      const int nearest = std::clamp(source, first, last);
      const int frame = row * perRow + nearest;
      const bool absent = nearest != source && (!windows.repeatsEdges || source == FrameWindows::kNone);
      *next++ = absent   ? own.zeros
                : packed ? rows.data + frame * channels
                         : rows[frame / perRow] + frame % perRow * channels;
    }
  });
}

// Quantised weights go through the kernels of a linear op, with each window as a row.
ProjectionInput quantizeWindows(const Worker& worker, const FrameWindows& windows, int count, const FrameScratch& own) {
  const ProjectionInput input{{own.unfolded, 0}, own.blocks, count, windows.taps * windows.channels};
  for (int frame = 0; frame < count; ++frame) {
    for (int tap = 0; tap < windows.taps; ++tap) {
      std::copy_n(own.windows[frame * windows.taps + tap], windows.channels, own.unfolded + tap * windows.channels);
    }
    input.quantizeRow(worker.kernels, frame);
  }
  return input;
}

void convolveRun(const Worker& worker, const FrameConvOp& op, Range run, Range panels, const FrameScratch& own) {
  const Projection& projection = op.projection;
  const PackedMatrix& matrix = worker.weights[projection.map.weight];
  const bool quantized = isQuantized(worker.program, op);
  const int count = run.end - run.begin;
  findWindows(worker, op.in, op.windows, run, own);
  const ProjectionInput input = quantized ? quantizeWindows(worker, op.windows, count, own) : ProjectionInput{};
  for (int panel = panels.begin; panel < panels.end; panel += kHeldPanels) {
    const int held = std::min(kHeldPanels, panels.end - panel);
    const RowsView products{own.products, static_cast<size_t>(held) * kPanelChannels};
    if (quantized) {
      const PackedMatrix part{matrix.panel(panel), matrix.type, held * kPanelChannels, matrix.columns};
      project(worker, {.map = {&part}, .out = products}, input, {0, held}, {0, count});
    } else {
      worker.kernels.frames.multiply({matrix.type, matrix.panel(panel), held, op.windows.taps, op.windows.channels,
                                      own.windows, count, own.products});
    }
    const int channel = panel * kPanelChannels;
    forEachRowOf(run, op.windows.frames(), [&](int row, Range frames, int before) {
      for (int frame = frames.begin; frame < frames.end; ++frame) {
        const int place = frame * matrix.channels + channel;
        worker.kernels.finish({.product = products[before++],
                               .bias = projection.map.bias.empty() ? nullptr : &projection.map.bias[channel],
                               .activation = projection.activation,
                               .residual = projection.residual ? worker[*projection.residual][row] + place : nullptr,
                               .out = worker[projection.out][row] + place,
                               .count = std::min(held * kPanelChannels, matrix.channels - channel)});
      }
    });
  }
}

Range runAt(int index, int frames) { return {index * kRunFrames, std::min((index + 1) * kRunFrames, frames)}; }

}  // namespace

size_t frameScratchBytes(const Program& program) {
  size_t most = 0;
  for (const Op& op : program.ops) {
    if (const auto* convolution = std::get_if<FrameConvOp>(&op)) {
      most = std::max(most, FrameScratch(convolution->windows, isQuantized(program, *convolution), nullptr).bytes);
    } else if (const auto* filter = std::get_if<FrameFilterOp>(&op)) {
      most = std::max(most, FrameScratch(filter->windows, false, nullptr).bytes);
    }
  }
  return most;
}

void runTogether(const Worker& worker, const FrameConvOp& op) {
  constexpr int kTasksPerThread = 16;
  const FrameScratch own(op.windows, isQuantized(worker.program, op), worker.own().frames);
  const int frames = worker.inputs.rows() * op.windows.frames();
  const int runs = ceilDiv(frames, kRunFrames);
  // Where the runs are too few to even out the threads, those split the channels too.
  const int panels = worker.weights[op.projection.map.weight].panels();
  const int groups = ceilDiv(panels, kHeldPanels);
  const int parts = std::min(groups, ceilDiv(kTasksPerThread * worker.pool.size(), runs));
  worker.forTasks(runs * parts, [&](int task) {
    const Range part = partOf(groups, task % parts, parts);
    convolveRun(worker, op, runAt(task / parts, frames),
                {part.begin * kHeldPanels, std::min(part.end * kHeldPanels, panels)}, own);
  });
}

void runTogether(const Worker& worker, const FrameFilterOp& op) {
  const FrameWindows& windows = op.windows;
  const FrameScratch own(windows, false, worker.own().frames);
  const Range share = partOf(worker.inputs.rows() * windows.frames(), worker.thread, worker.pool.size());
  for (int first = share.begin; first < share.end; first += kRunFrames) {
    const Range run{first, std::min(first + kRunFrames, share.end)};
    findWindows(worker, op.in, windows, run, own);
    forEachRowOf(run, windows.frames(), [&](int row, Range frames, int before) {
      worker.kernels.frames.filter({.weights = op.weights.data(),
                                    .bias = op.bias.empty() ? nullptr : op.bias.data(),
                                    .phases = op.phases(),
                                    .firstPhase = frames.begin % op.phases(),
                                    .taps = windows.taps,
                                    .channels = windows.channels,
                                    .windows = own.windows + before * windows.taps,
                                    .frames = frames.end - frames.begin,
                                    .out = worker[op.out][row] + frames.begin * windows.channels});
    });
  }
}

void runOnRow(const Worker& worker, const SnakeOp& op, int row) {
  worker.kernels.frames.snake(op.frequencies.data(), op.magnitudes.data(), static_cast<int>(op.frequencies.size()),
                              worker[op.in][row], worker[op.out][row], worker.widthOf(op.in));
}

void runOnRow(const Worker& worker, const LookUpOp& op, int row) {
  const float* table = worker.states.find(op.table, worker.inputs.sequenceOfRow(row).slot);
  std::copy_n(table + worker.inputs.tokens()[row] * op.tableWidth + op.first, worker.widthOf(op.out),
              worker[op.out][row]);
}

}  // namespace reprise::cpu
